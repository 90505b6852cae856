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
        self, settings: Settings, photos: Callable[[], Iterable[tuple[File, Size | None]]] | None
    ) -> None:
        """`photos` yields each photo and its stated (height, width). It is called on demand.

        It is None if the annotating tool is known to turn photos.
        """
        self._told, self._photos = settings.upright, photos
        self._shown: set[bool | None] | None = None

    def photo(self, file: bytes, stated: Size | None, is_annotated: bool) -> tuple[bytes, Size]:
        """Returns the value to store in a column with `upright=False`, and its size when read.

        Raises `InputError` if that is not the `stated` size, or if nothing shows which way up an
        annotated photo was drawn on.
        """
        stored, orientation = stored_size(file)
        upright = self._told
        if upright is None:
            upright = _is_stated_upright(stored, orientation, stated)
        if upright is None and orientation != 1:
            upright = self._by_other_photos()
            if upright is None and is_annotated and stated in (None, stored):
                raise InputError(
                    "its annotations fit it both as stored and as EXIF turns it; "
                    "say which with --upright or --no-upright"
                )
        size = stored[::-1] if upright and orientation >= _FIRST_QUARTER_TURN else stored
        if stated and stated != size:
            sizes = f"{size[1]}x{size[0]}, but its annotations say {stated[1]}x{stated[0]}"
            raise InputError(f"the image is {sizes}")
        value = Upright(file) if upright and orientation != 1 else file
        return value, size

    def _by_other_photos(self) -> bool | None:
        """Whether the photos whose sizes tell were turned, or None if none tell or they differ."""
        if self._photos is None:
            return True
        if self._shown is None:
            shown = set()
            for file, stated in self._photos():
                with suppress(InputError, Refused, OSError):
                    shown.add(_is_stated_upright(*stored_size(file.read()), stated))
            self._shown = shown - {None}
        if len(self._shown) != 1:
            return None
        (upright,) = self._shown
        taken = "turned as EXIF says" if upright else "taken as stored, against its EXIF rotation"
        note(
            f"annotations fit a photo either way, so like the others it is {taken} (see --upright)"
        )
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
