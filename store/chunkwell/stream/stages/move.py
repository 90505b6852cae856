"""The third stage: moves boxes, keypoints and events to match the crops."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from chunkwell.stream.stages.portion import Portion

if TYPE_CHECKING:
    from chunkwell.stream.cropper import Cropper


class Move:
    """Completes each view's crop, whose pixels were cropped as they were read."""

    def __init__(self, croppers: Mapping[str, "Cropper"]) -> None:
        self._croppers = croppers

    def __call__(self, portion: Portion) -> None:
        for view, cropper in self._croppers.items():
            cropper.finish(portion.views[view], portion.step.rows, portion.draws.crops[view])
