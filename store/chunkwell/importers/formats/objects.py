"""What the importers of photos with annotated objects share."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.folders import split_named
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.text import text_lines
from chunkwell.importers.orientation import Size
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note


def number(value: Any, what: str) -> Any:
    """A number, which may have been saved as text, with a decimal point or comma."""
    if isinstance(value, int | float):
        return value
    try:
        found = float(value.replace(",", "."))
        return int(value) if value.strip().lstrip("+-").isdecimal() else found
    except (AttributeError, ValueError):
        raise InputError(f"{what} should be a number, found {value!r:.60}") from None


def stated_size(height: Any, width: Any) -> Size | None:
    """None where a tool left it out, or wrote zeros."""
    sides = [number(side or 0, "an image's size") for side in (height, width)]
    return (round(sides[0]), round(sides[1])) if all(0 < s < math.inf for s in sides) else None


def photos_for(files: list[File], settings: Settings, annotations: str) -> list[File]:
    listed = files if settings.images is None else settings.around.sources.files(settings.images)
    if not (photos := images_in(listed)):
        raise InputError(f"no images were found for {annotations}; name their folder with --images")
    return photos


def listed_splits(lists: Iterable[File], settings: Settings) -> dict[File, dict[str, str]]:
    """For each of train.txt, val.txt and test.txt: its split, by the names that it lists."""
    return {
        file: dict.fromkeys(
            filter(None, map(str.strip, text_lines(file, settings.encoding))), split
        )
        for file in lists
        if file.suffix == ".txt" and (split := split_named(file.name[:-4]))
    }


def add_split(splits: dict[File, str | None], photo: File, split: str) -> None:
    if splits.setdefault(photo, split) != split:
        note("a photo is listed in two splits, and is given the first", photo.path)


def object_metadata(name: str, size: Size, annotations: list[Any]) -> Mapping[str, Any]:
    """As a COCO import's `metadata`, so that an export finds it."""
    return {"file_name": name, "height": size[0], "width": size[1], "annotations": annotations}
