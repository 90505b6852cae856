"""Decides whether annotations were drawn on photos as stored, or after their EXIF rotation."""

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
"""Height and width."""
_FIRST_QUARTER_TURN = 5
"""EXIF orientations from this one up swap height and width. Orientation 1 changes nothing."""


class Orientation:
    """Decides for each photo whether to apply its EXIF rotation, unless `--upright` says.

    A quarter turn swaps height and width, so the size that the annotations state shows which is
    meant. Photos that fit either way follow the photos that do show it.
    """

    def __init__(
        self, settings: Settings, photos: Callable[[], Iterable[tuple[File, Size | None]]]
    ) -> None:
        """`photos` yields each photo and its stated (height, width). It is called on demand."""
        self._told, self._photos = settings.upright, photos
        self._shown: set[bool | None] | None = None

    def photo(self, file: bytes, stated: Size | None, must_fit: bool = True) -> tuple[bytes, Size]:
        """Returns the value to store in a column with `upright=False`, and its size when read.

        If that is not the `stated` size, raises with `must_fit`, and otherwise adds a note.
        """
        stored, orientation = stored_size(file)
        upright = (
            self._told
            if self._told is not None
            else _is_stated_upright(stored, orientation, stated)
        )
        if upright is None and orientation != 1:
            upright = self._by_other_photos()
        size = stored[::-1] if upright and orientation >= _FIRST_QUARTER_TURN else stored
        if stated and stated != size:
            if must_fit:
                sizes = f"{size[1]}x{size[0]}, but its annotations say {stated[1]}x{stated[0]}"
                raise InputError(f"the image is {sizes}")
            note("an image and its mask differ in size")
        value = Upright(file) if upright and orientation != 1 else file
        return value, size

    def _by_other_photos(self) -> bool:
        """Whether some photos' stated sizes show that EXIF rotation applies, and none denies it."""
        if self._shown is None:
            shown = set()
            for file, stated in self._photos():
                with suppress(InputError, Refused, OSError):
                    shown.add(_is_stated_upright(*stored_size(file.read()), stated))
            self._shown = shown - {None}
        upright = self._shown == {True}
        taken = "turned as EXIF says" if upright else "taken as stored, against its EXIF rotation"
        note(f"annotations fit a photo either way, so it is {taken} (see --upright)")
        return upright


def _is_stated_upright(stored: Size, orientation: int, stated: Size | None) -> bool | None:
    """Whether the stated size is the rotated one, or None if the sizes cannot tell."""
    if (
        orientation < _FIRST_QUARTER_TURN
        or stored[0] == stored[1]
        or stated not in (stored, stored[::-1])
    ):
        return None
    return stated != stored
