"""What the importers of photos with annotated objects share."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.classes import Numbering
from chunkwell.importers.files import File, natural_key
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.text import text_lines
from chunkwell.importers.orientation import Size
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note
from chunkwell.importers.splits import split_column, split_of_folder, splits_of
from chunkwell.schema.annotations import Labels


def number(value: Any, what: str) -> Any:
    """Parses a number that may have been saved as text, with a decimal point or comma."""
    if isinstance(value, int | float):
        return value
    try:
        found = float(value.replace(",", ".").replace("_", "?"))  # Python takes 1_0 for 10.
        return int(value) if value.strip().lstrip("+-").isdecimal() else found
    except (AttributeError, ValueError):
        raise InputError(f"{what} should be a number, found {value!r:.60}") from None


def stated_size(height: Any, width: Any) -> Size | None:
    """Returns the stated (height, width), or None if a tool left it out or wrote zeros."""
    sides = [number(side or 0, "an image's size") for side in (height, width)]
    return (round(sides[0]), round(sides[1])) if all(0 < s < math.inf for s in sides) else None


def photos_for(files: list[File], settings: Settings, annotations: str) -> list[File]:
    listed = files if settings.images is None else settings.context.sources.files(settings.images)
    if not (photos := images_in(listed)):
        raise InputError(f"no images were found for {annotations}; name their folder with --images")
    return photos


class PhotoSplits:
    """Each photo's split: from the photos' folders, or else from lists such as train.txt."""

    def __init__(
        self,
        photos: list[File],
        files: list[File],
        settings: Settings,
        path_of: Callable[[File, str], str],
    ) -> None:
        """`path_of` turns a line of a list among `files` into a photo's path."""
        by_folder = splits_of(photo.folder for photo in photos)
        self._splits = {photo: {by_folder[photo.folder]: ""} for photo in photos if by_folder}
        """For each photo, its splits, and the list that names it in each."""
        texts = (file for file in files if file.suffix == ".txt" and not by_folder)
        self.lists = {f: split for f in texts if (split := split_of_folder(f.name[:-4]))}
        finder = Finder(photos if self.lists else (), any_suffix=True)
        for file, split in self.lists.items():
            for name in filter(None, map(str.strip, text_lines(file, settings.encoding))):
                if photo := finder.get(path_of(file, name), file.folder, any_folder=True):
                    self._splits.setdefault(photo, {})[split] = file.path
                else:
                    note("a split lists a photo that is not there", f"{file.path}: {name}")
        self.schema = split_column(s for photo in photos for s in self._splits.get(photo, [None]))

    def stamp(self, photo: File) -> str:
        return ", ".join(map(str, self._splits.get(photo, [None])))

    def row(self, photo: File) -> dict[str, str | None]:
        """Returns the photo's value for `schema`. Raises `InputError` if it is in two splits."""
        if len(own := self._splits.get(photo, {None: ""})) > 1:
            lists = " and ".join(own.values())
            raise InputError(f"it is in two splits, by {lists}; --exclude can leave out a list")
        return {"split": next(iter(own))} if self.schema else {}


def numbered_labels(names: Collection[str], settings: Settings) -> tuple[Labels, dict[str, int]]:
    """Returns the column for classes that are known only by name, and each name's number in it."""
    numbering = Numbering.of("labels", settings.context.columns, names, dense=True)
    own = dict(enumerate(sorted(names, key=natural_key)))
    numbers = {own[n]: label for n, label in numbering.add(own).items()}
    return Labels(list(numbering.names.values()), "int32"), numbers


def object_metadata(name: str, size: Size, annotations: list[Any]) -> Mapping[str, Any]:
    """Returns `metadata` in the layout of a COCO import, which is what an export looks for."""
    return {"file_name": name, "height": size[0], "width": size[1], "annotations": annotations}
