"""What the importers of photos with annotated objects share."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.text import text_lines
from chunkwell.importers.orientation import Size
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note
from chunkwell.importers.splits import split_of_folder, splits_of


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


def photo_splits(
    photos: list[File], files: list[File], settings: Settings, path_of: Callable[[File, str], str]
) -> tuple[dict[File, str | None], list[File]]:
    """Returns each photo's split, and the list files that were read.

    Splits come from the photos' folders, or else from lists such as train.txt. `path_of` turns a
    line of a list into a photo's path.
    """
    if by_folder := splits_of(photo.folder for photo in photos):
        return {photo: by_folder[photo.folder] for photo in photos}, []
    lists = {
        f: split for f in files if f.suffix == ".txt" and (split := split_of_folder(f.name[:-4]))
    }
    finder = Finder(photos if lists else (), any_suffix=True)
    splits: dict[File, str | None] = {}
    for file, split in lists.items():
        for name in filter(None, map(str.strip, text_lines(file, settings.encoding))):
            if not (photo := finder.get(path_of(file, name), file.folder, any_folder=True)):
                note("a split lists a photo that is not there", f"{file.path}: {name}")
            elif splits.setdefault(photo, split) != split:
                note("a photo is listed in two splits, and is given the first", photo.path)
    return splits, list(lists)


def object_metadata(name: str, size: Size, annotations: list[Any]) -> Mapping[str, Any]:
    """Returns `metadata` in the layout of a COCO import, which is what an export looks for."""
    return {"file_name": name, "height": size[0], "width": size[1], "annotations": annotations}
