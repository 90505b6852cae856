"""Whether annotations were drawn on photos as they are stored, or as EXIF turns them."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.pictures import stored_size
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note
from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs.pixels import Upright

Size = tuple[int, int]


class Orientation:
    """The size that annotations state tells for a quarter turn. Such photos tell for the others."""

    def __init__(
        self, settings: Settings, photos: Callable[[], Iterable[tuple[File, Size | None]]]
    ) -> None:
        """`photos` gives each with its stated height and width. They are read only if need be."""
        self._told, self._photos = settings.upright, photos
        self._shown: set[bool | None] | None = None

    def photo(self, file: bytes, stated: Size | None, must_fit: bool = True) -> tuple[bytes, Size]:
        """The value for a column with `upright=False`, and the size that it will have there."""
        stored, turn = stored_size(file)
        upright = self._told if self._told is not None else _shown_by(stored, turn, stated)
        if upright is None and turn != 1:
            upright = self._by_other_photos()
        size = stored[::-1] if upright and turn >= 5 else stored
        if stated not in (None, size) and stated:
            if must_fit:
                sizes = f"{size[1]}x{size[0]}, but its annotations say {stated[1]}x{stated[0]}"
                raise InputError(f"the image is {sizes}")
            note("an image and its mask differ in size")
        return Upright(file) if upright and turn != 1 else file, size

    def _by_other_photos(self) -> bool:
        if self._shown is None:
            shown = set()
            for file, stated in self._photos():
                with suppress(InputError, Refused, OSError):
                    shown.add(_shown_by(*stored_size(file.read()), stated))
            self._shown = shown - {None}
        upright = self._shown == {True}
        taken = "turned as EXIF says" if upright else "taken as stored, against its EXIF rotation"
        note(f"annotations fit a photo either way, so it is {taken} (see --upright)")
        return upright


def _shown_by(stored: Size, turn: int, stated: Size | None) -> bool | None:
    if turn < 5 or stored[0] == stored[1] or stated not in (stored, stored[::-1]):
        return None
    return stated != stored
