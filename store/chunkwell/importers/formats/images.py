"""Folders of images, and of frames."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import tiff
from chunkwell.importers.files import File, natural_key
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats.class_maps import ClassMaps, check_mask_size
from chunkwell.importers.formats.nnunet import own_labels
from chunkwell.importers.inference import joint_tensor
from chunkwell.importers.orientation import Orientation
from chunkwell.importers.pictures import IMAGE_SUFFIXES, stored_size
from chunkwell.importers.plan import ImportPlan, Row, Settings
from chunkwell.schema import Column, traits_of
from chunkwell.schema.pictures import Image, ImageList, Mask, Video
from chunkwell_encoders.base import Shape


def images_in(files: Iterable[File]) -> list[File]:
    return [file for file in files if file.suffix in IMAGE_SUFFIXES]


def plan_images(files: list[File], settings: Settings) -> ImportPlan:
    if settings.masks is None and own_labels(files):
        raise InputError("labelsTr holds masks; import the folder imagesTr, with --masks labelsTr")
    masks = None if settings.masks is None else ClassMaps(files, settings)
    files = masks.owners if masks else files
    # Masks are mostly drawn on the pixels as stored. With masks, `Orientation` therefore decides
    # from their sizes whether to apply each photo's EXIF rotation.
    upright = (masks is None) if settings.upright is None else settings.upright
    schema, paged = _image_columns(files, settings, upright)
    is_array = traits_of(settings.context.columns.given.get("image") or schema["image"]).dtype

    def mask_size(file: File) -> tuple[int, int] | None:
        found = masks.of(file) if masks else []
        return stored_size(found[0].read())[0] if found else None

    orientation = Orientation(settings, lambda: ((file, mask_size(file)) for file in files))

    def make(number: int) -> Row:
        data = (file := files[number]).read()
        row: dict[str, Any] = {"image": data}
        mask = {"mask": masks.read(file)} if masks else {}
        if is_array and file.suffix in tiff.TIFF_SUFFIXES:
            row["image"] = tiff.whole(data)
            if size := mask_size(file):
                check_mask_size(row["image"].shape, getattr(mask["mask"], "shape", size))
        elif file in paged:
            row["image"] = tiff.first_page(data, settings.mode, upright, has_others=True)
            row["pages"] = tiff.pages(data, settings.mode, upright)
            if size := mask_size(file):
                check_mask_size(row["pages"][0].shape[:2], size)
        elif masks:
            row["image"], _ = orientation.photo(data, mask_size(file), is_annotated=True)
        return row | mask

    def files_of(number: int) -> list[File]:
        return [files[number], *(masks.of(files[number]) if masks else ())]

    schema |= {"mask": Mask(masks.dtype)} if masks else {}
    plan = plan_per_path("images", [f.path for f in files], files_of, schema, make, settings)
    plan.used = [*files, *(masks.used if masks else ())]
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
    stored = settings.context.columns.stored.get("image")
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


def plan_frames(files: list[File], settings: Settings) -> ImportPlan:
    ordered = sorted(files, key=lambda file: natural_key(file.folder))
    videos = {folder: list(frames) for folder, frames in groupby(ordered, lambda file: file.folder)}
    paths = list(videos)

    def make(number: int) -> Row:
        return {"video": [frame.read() for frame in videos[paths[number]]]}

    schema = {"video": Video(settings.mode, upright=settings.upright is not False)}
    return plan_per_path("videos", paths, lambda n: videos[paths[n]], schema, make, settings)
