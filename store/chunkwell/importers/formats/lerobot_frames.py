"""Finds the frame of each step of a LeRobot episode, in a video that may hold many episodes."""

from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.lerobot_meta import Footage, Meta, naming
from chunkwell.importers.report import count_left_out, note
from chunkwell.importers.shared_files import SharedFiles, contents_of
from chunkwell.schema import Column
from chunkwell.schema.media import VideoFile
from chunkwell.schema.pictures import Video
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array
from chunkwell_encoders.media.video_cutting import LongVideo

_LEROBOTS_TOLERANCE = 1e-4
"""How many seconds LeRobot lets a frame be from its step, by default."""
_TOLERANCE = 0.25
"""The same for an import, in steps. It allows for rounded times, and leaves no doubt of a frame."""
_DEPTH_FORMAT = "gray12le"


def _long_video(file: File) -> LongVideo:
    return LongVideo(import_extra("av", "video"), contents_of(file))


class Camera:
    """One `video` feature."""

    def __init__(self, meta: Meta, name: str) -> None:
        import_extra("av", "video")
        self._meta, self._name, self._videos = meta, name, SharedFiles(_long_video)
        # A `VideoFile` reads as 8-bit RGB, which would lose most of a depth map's levels.
        self._is_depth = (meta.features[name].get("info") or {}).get(
            "video.pix_fmt"
        ) == _DEPTH_FORMAT
        self.column: Column = Video() if self._is_depth else VideoFile()
        if self._is_depth:
            note(f"{name} holds LeRobot's 12-bit depth codes, as uint16 frames", "")

    def value(self, footage: Footage, timestamps: Array) -> Any:
        """Returns a value for `column` that has one frame for each of an episode's timestamps."""
        with naming(footage.path, import_extra("av", "video").FFmpegError):
            video = self._videos.get(self._meta.file(footage.path))
            picks = self._picks(video.times, footage, footage.start + timestamps.astype(float))
            if self._is_depth:
                return [frame.to_ndarray(format=_DEPTH_FORMAT) for frame in video.frames(picks)]
            copy = video.copy(picks)
            if video.has_sound and (copy is None or len(picks) < len(video.times)):
                note(f"the sound of {self._name} is left out where its video is cut", "")
            if copy is None:
                note(f"{self._name} cannot be cut between packets, so it is encoded losslessly")
            return copy or video.lossless(picks, self._meta.fps)

    def _picks(self, times: Array, footage: Footage, wanted: Array) -> Array:
        """Returns the number of the frame that is nearest to each wanted time."""
        if not (np.diff(wanted) >= 0).all():
            raise InputError("the episode's timestamps are not in order")
        tolerance = _TOLERANCE / self._meta.fps
        # Frames outside the episode's stretch of the file are those of other episodes.
        first, end = times.searchsorted([footage.start - tolerance, footage.end - tolerance])
        if not len(own := times[first:end]):
            raise InputError(f"it has no frames from {footage.start:.3f} s on for this episode")
        picks: Array = ((own[:-1] + own[1:]) / 2).searchsorted(wanted)
        distances = abs(own[picks] - wanted)
        if not (is_near := distances <= tolerance).all():
            step = is_near.argmin()
            raise InputError(
                f"it has no frame for step {step:,} of {len(wanted):,}, at {wanted[step]:.3f} s; "
                f"the episode has {len(own):,} frames, from {own[0]:.3f} to {own[-1]:.3f} s"
            )
        if distances.max() > _LEROBOTS_TOLERANCE:
            note(f"steps are over 0.1 ms from the frames of {self._name}, and get the nearest", "")
        if unused := len(own) - len(np.unique(picks)):
            count_left_out(f"frames of {self._name} that belong to no step", unused)
        return picks + int(first)
