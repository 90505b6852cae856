"""Chooses a run of each sample's first axis."""

from dataclasses import dataclass
from typing import Literal

from chunkwell.errors import UsageError
from chunkwell.util.arguments import whole_number


@dataclass(frozen=True)
class Clip:
    """Some frames or other elements of a sample's first axis. A sample too short gives fewer.

    Args:
        length: how many.
        stride: how far apart they are.
        start: "random", "center", or the index of the first.

    Raises:
        UsageError: an argument is invalid.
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
    """The clip of `count` elements. `draw` is from 0 up to 1."""
    span = (clip.length - 1) * clip.stride + 1
    spare = max(count - span, 0)
    if isinstance(clip.start, str):
        start = spare // 2 if clip.start == "center" else int(draw * (spare + 1))
    else:
        start = min(clip.start, count)
    return range(start, min(start + span, count), clip.stride)
