"""Chooses a run of each sample's first axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from chunkwell.errors import UsageError
from chunkwell.util.arguments import whole_number


@dataclass(frozen=True)
class Clip:
    """Which frames of a video, or other elements of a first axis, a stream's `clips=` reads.

    In a row, the clips of equally long samples start together if their `start` is the same, at a
    place that leaves room for the longest. A sample that is too short gives fewer elements.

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


def _span(clip: Clip) -> int:
    return (clip.length - 1) * clip.stride + 1


def depend_on_each_other(clips: Mapping[str, Clip]) -> bool:
    """Whether a clip's start may depend on the length of another column's sample."""
    return len({_span(clip) for clip in clips.values()}) > 1


def clipped(clips: Mapping[str, Clip], counts: Mapping[str, int], draw: float) -> dict[str, range]:
    """Returns the clips' indices in a row whose samples have `counts` elements.

    `draw` is uniform in [0, 1).
    """
    picks = {}
    for name, count in counts.items():
        if isinstance(start := (clip := clips[name]).start, str):
            alike = (clips[n] for n in counts if (counts[n], clips[n].start) == (count, start))
            spare = max(count - max(map(_span, alike)), 0)
            start = spare // 2 if start == "center" else int(draw * (spare + 1))
        picks[name] = range(min(start, count), min(start + _span(clip), count), clip.stride)
    return picks
