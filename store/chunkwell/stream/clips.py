"""Chooses a run of each sample's first axis."""

from dataclasses import dataclass
from typing import Literal

from chunkwell.errors import UsageError
from chunkwell.util.arguments import whole_number


@dataclass(frozen=True)
class Clip:
    """Which frames of a video, or other elements of a first axis, a stream's `clips=` reads.

    Columns of equal length are clipped alike. A sample that is too short gives fewer elements.

    Args:
        length: the number of elements.
        stride: the step from one element to the next. By default 1.
        start: "random", the default; "center"; or the index of the first element.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> (batch,) = ds.stream(4, clips={"image": cw.Clip(8, stride=2, start="center")})
        >>> batch["image"][0].shape
        (8, 64, 3)
    """

    length: int
    stride: int = 1
    start: Literal["random", "center"] | int = "random"

    def __post_init__(self) -> None:
        whole_number("a clip's length", self.length, 1)
        whole_number("a clip's stride", self.stride, 1)
        if not isinstance(self.start, str):
            whole_number("a clip's start", self.start)
        elif self.start not in ("random", "center"):
            raise UsageError(
                f'a clip\'s start is "random", "center" or an index; found {self.start!r}'
            )


def clipped(clip: Clip, count: int, draw: float) -> range:
    """Returns the clip's indices in a sample of `count` elements. `draw` is uniform in [0, 1)."""
    span = (clip.length - 1) * clip.stride + 1
    spare = max(count - span, 0)
    if isinstance(clip.start, str):
        start = spare // 2 if clip.start == "center" else int(draw * (spare + 1))
    else:
        start = min(clip.start, count)
    return range(start, min(start + span, count), clip.stride)
