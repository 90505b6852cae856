"""Folders of images, and of frames."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import tiff
from chunkwell.importers.files import File, natural
from chunkwell.importers.finder import Finder
from chunkwell.importers.folders import plan_per_path, unwrapped, wrapping
from chunkwell.importers.inference import joint_tensor
from chunkwell.importers.orientation import Orientation
from chunkwell.importers.pictures import IMAGE_SUFFIXES, stored_size
from chunkwell.importers.plan import Plan, Row, Settings
from chunkwell.importers.report import pass_over
from chunkwell.schema import Column, Image, ImageList, Mask, Video, traits_of
from chunkwell_encoders.base import Shape


def images_in(files: Iterable[File]) -> list[File]:
    return [file for file in files if file.suffix in IMAGE_SUFFIXES]


class Masks:
    """The files of `--masks`, each matched by name with an image or volume among `files`."""

    def __init__(self, files: Sequence[File], settings: Settings, suffixes: Iterable[str]) -> None:
        listed, wanted = settings.around.sources.files(settings.masks), {*suffixes}
        self.listed = [file for file in listed if file.suffix in wanted]
        listed_keys = {file.key for file in self.listed}
        self.owners = [file for file in files if file.key not in listed_keys]
        """`files` without the masks, which may lie among them."""
        if not self.owners:
            raise InputError("every image is among the masks; keep those in a folder of their own")
        self._finder = Finder(self.listed, any_suffix=True)
        self._wrapped = wrapping(file.folder for file in self.owners)
        self._matches = Counter(mask for file in self.owners for mask in self.of(file))
        self.keys = listed_keys & {mask.key for mask in self._matches}
        self.used = [file for file in files if file.key in self.keys]
        """Those of `files` that are masks."""
        pass_over((f.path for f in self.listed if f not in self._matches), "a mask with no image")

    def of(self, file: File) -> list[File]:
        """Returns the mask of `file` in a list, which is empty if there is none."""
        mask = self._finder.get(unwrapped(file.path, self._wrapped))
        return [mask] if mask else []

    def find(self, file: File) -> File:
        """Returns the mask of `file`. Raises `InputError` if it has none, or shares it."""
        mask = self._finder.find(unwrapped(file.path, self._wrapped), "mask")
        if self._matches[mask] > 1:
            raise InputError(f"the mask {mask.path} matches {self._matches[mask]} images")
        return mask


class ClassMaps(Masks):
    """Masks that are PNG or TIFF files with a class id in each pixel."""

    def __init__(self, files: Sequence[File], settings: Settings) -> None:
        super().__init__(files, settings, (".png", *tiff.TIFF_SUFFIXES))
        # Byte 24 of a PNG is its bit depth.
        fit_a_byte = all(f.suffix == ".png" and f.read(25)[24:] != b"\x10" for f in self.listed)
        self.dtype = "uint8" if fit_a_byte else "int32"

    def read(self, file: File) -> Any:
        mask = self.find(file)
        is_plain = mask.suffix == ".png" or tiff.is_one_picture(mask, None)
        return mask.read() if is_plain else tiff.whole(mask.read())


def plan_with_masks(
    what: str,
    files: list[File],
    masks: Masks | None,
    schema: dict[str, Column],
    make: Callable[[File], Row],
    settings: Settings,
) -> Plan:
    def read(number: int) -> list[File]:
        return [files[number], *(masks.of(files[number]) if masks else ())]

    paths = [file.path for file in files]
    plan = plan_per_path(what, paths, read, schema, lambda number: make(files[number]), settings)
    plan.used = [*files, *(masks.used if masks else ())]
    return plan


def plan_images(files: list[File], settings: Settings) -> Plan:
    masks = None if settings.masks is None else ClassMaps(files, settings)
    files = masks.owners if masks else files
    # Masks are mostly drawn on the pixels as stored. With masks, `Orientation` therefore decides
    # from their sizes whether to apply each photo's EXIF rotation.
    upright = (masks is None) if settings.upright is None else settings.upright
    schema, paged = _image_columns(files, settings, upright)
    is_array = traits_of(settings.around.columns.given.get("image") or schema["image"]).dtype

    def mask_size(file: File) -> tuple[int, int] | None:
        found = masks.of(file) if masks else []
        return stored_size(found[0].read())[0] if found else None

    orientation = Orientation(settings, lambda: ((file, mask_size(file)) for file in files))

    def make(file: File) -> Row:
        data = file.read()
        row: dict[str, Any] = {"image": data}
        if is_array and file.suffix in tiff.TIFF_SUFFIXES:
            row["image"] = tiff.whole(data)
        elif file in paged:
            row["image"] = tiff.first_page(data, settings.mode, upright, has_others=True)
            row["pages"] = tiff.pages(data, settings.mode, upright)
        elif masks:
            row["image"], _ = orientation.photo(data, mask_size(file), must_fit=False)
        return {**row, "mask": masks.read(file)} if masks else row

    schema |= {"mask": Mask(masks.dtype)} if masks else {}
    plan = plan_with_masks("images", files, masks, schema, make, settings)
    plan.newer_columns = [*plan.newer_columns, "pages"]
    return plan


def _image_columns(
    files: list[File], settings: Settings, upright: bool
) -> tuple[dict[str, Column], set[File]]:
    """Returns the image columns, and the multi-page TIFFs whose pages go into `pages`.

    If all the files are TIFFs, and some hold regular stacks or complex numbers, `image` is a tensor
    instead, and there is no `pages`.
    """
    tiffs = [file for file in files if file.suffix in tiff.TIFF_SUFFIXES]
    layouts = {f: tiff.layout(f) for f in tiffs if not tiff.is_one_picture(f, settings.mode)}
    paged = {f for f, found in layouts.items() if found and (len(found) > 1 or not found[0].is_one)}
    is_complex = any(s.dtype.kind == "c" for found in layouts.values() for s in found)
    is_regular = all(len({*found}) < 2 for found in layouts.values())
    is_regular &= not any(s.has_colours for found in layouts.values() for s in found)
    stored = settings.around.columns.stored.get("image")
    wants_tensor = bool(traits_of(stored).dtype) if stored else bool(paged) or is_complex
    if wants_tensor and is_regular and len(tiffs) == len(files) and not settings.mode:
        arrays: list[tuple[Shape, np.dtype[Any]]] = []
        for file in files:
            if series := layouts.get(file) or tiff.layout(file):
                stack_axis = (len(series),) if len(series) > 1 else ()
                arrays.append(((*stack_axis, *series[0].shape), series[0].dtype))
        return {"image": joint_tensor(arrays or [((), np.dtype("uint8"))])}, set()
    pages = {"pages": ImageList(settings.mode, nullable=True, upright=upright)} if paged else {}
    return {"image": Image(settings.mode, upright=upright), **pages}, paged


def plan_frames(files: list[File], settings: Settings) -> Plan:
    ordered = sorted(files, key=lambda file: natural(file.folder))
    videos = {folder: list(frames) for folder, frames in groupby(ordered, lambda file: file.folder)}
    paths = list(videos)

    def make(number: int) -> Row:
        return {"video": [frame.read() for frame in videos[paths[number]]]}

    schema = {"video": Video(settings.mode, upright=settings.upright is not False)}
    return plan_per_path("videos", paths, lambda n: videos[paths[n]], schema, make, settings)
