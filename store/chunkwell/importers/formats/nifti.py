"""NIfTI-1 and NIfTI-2 volumes, through nibabel."""

import gzip
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.archives import check_expansion
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats.class_maps import Masks, listed_masks
from chunkwell.importers.formats.nnunet import cases_of, own_labels, split_of_case
from chunkwell.importers.inference import joint_tensor
from chunkwell.importers.plan import ImportPlan, Row, Settings
from chunkwell.importers.report import follow, note
from chunkwell.schema import Column, Json, Tensor
from chunkwell.schema.pictures import Mask
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import check_size

NIFTI_SUFFIXES = {".nii", ".nii.gz"}
_MAX_VOXEL_ERROR = 0.1
"""How far apart two grids may lie, in voxels, from the rounding of their affines."""


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    """Yields the nibabel image, whose voxels are not read yet, and its stream."""
    nibabel = import_extra("nibabel", "nifti")
    with file.open() as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if file.suffix == ".nii.gz" else raw
        try:
            start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
            stream.seek(0)
            kinds = (nibabel.Nifti1Image, nibabel.Nifti2Image)
            if not (found := [k for k in kinds if k.header_class.may_contain_header(start)]):
                raise ValueError(f"it starts with {start[:12]!r}")
            holder = nibabel.FileHolder(fileobj=stream)
            yield found[0].from_file_map({"image": holder}, mmap=False), stream
        except (InputError, MemoryError):
            raise
        except Exception as error:  # nibabel, gzip and zlib each raise their own types.
            raise InputError(f"it cannot be read as NIfTI: {error}") from error


def _layout(file: File, image: Any) -> tuple[Shape, np.dtype[Any]]:
    """Returns the shape and dtype to store. Scaled voxels are float64; colour adds a last axis."""
    dtype, proxy = image.get_data_dtype(), image.dataobj
    size = math.prod(map(int, image.shape)) * dtype.itemsize
    check_expansion(file, size)
    check_size(size)
    if dtype.names:
        return (*image.shape, len(dtype.names)), np.dtype(np.uint8)
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    return image.shape, np.result_type(dtype, np.float64) if is_scaled else dtype.newbyteorder("=")


def _read(file: File) -> tuple[Array, Any]:
    with _opened(file) as (image, stream):
        shape, dtype = _layout(file, image)
        if image.get_data_dtype().names:
            voxels = np.ascontiguousarray(image.dataobj).view(dtype).reshape(shape)
        else:
            voxels = np.asarray(image.dataobj, dtype)
        stream.read(1 << 16)  # gzip checks its checksum only at the end.
    return voxels, image


def _layouts(files: Iterable[File]) -> list[tuple[Shape, np.dtype[Any]]]:
    layouts = []
    for file in files:
        with suppress(InputError, OSError), _opened(file) as (image, _):
            layouts.append(_layout(file, image))
    return layouts


def _header(image: Any) -> dict[str, Any]:
    fields = {name: image.header[name].tolist() for name in image.header}
    fields |= {"scl_slope": float(image.dataobj.slope), "scl_inter": float(image.dataobj.inter)}
    if image.header.extensions:
        note("a NIfTI header's extensions are left out")
    return {n: v.decode("latin-1") if isinstance(v, bytes) else v for n, v in fields.items()}


def _on_grid_of(volume: Any, file: File, what: str, as_stored: bool) -> Array:
    """Reads a mask or a further channel, mirrored and permuted to lie on the voxels of `volume`.

    Raises `InputError` if it covers other places. With `as_stored`, affines are ignored.
    """
    voxels, image = _read(file)
    shape = (*volume.shape, 1, 1)[:3]
    # A file with neither code states no orientation, and its affine is nibabel's guess.
    are_placed = all(
        one.header["sform_code"] or one.header["qform_code"] for one in (volume, image)
    )
    if are_placed and not as_stored and not np.array_equal(image.affine, volume.affine):
        orientations = import_extra("nibabel.orientations", "nifti")
        own_shape = (*voxels.shape, 1, 1)[:3]
        to_volume = np.linalg.pinv(volume.affine) @ image.affine
        turn = np.nan_to_num(orientations.io_orientation(to_volume))
        error = to_volume @ orientations.inv_ornt_aff(turn, own_shape) - np.eye(4)
        if not (np.abs(error) @ [*np.subtract(shape, 1), 1]).max() <= _MAX_VOXEL_ERROR:
            raise InputError(
                f"the affine of its {what}, {file.path}, puts it elsewhere; resample it, or say "
                "--no-upright to pair the voxels as they are stored"
            )
        spatial = voxels.reshape(*own_shape, *voxels.shape[3:])
        voxels = orientations.apply_orientation(spatial, turn)
        voxels = voxels[(..., *[0] * (3 - image.ndim))]
    if (*voxels.shape, 1, 1)[:3] != shape:
        raise InputError(f"its {what}, {file.path}, has shape {voxels.shape}, not {volume.shape}")
    return voxels


def _mask_kind(masks: Masks, volumes: list[tuple[Shape, np.dtype[Any]]], nullable: bool) -> Mask:
    if not (found := _layouts(masks.listed)):
        return Mask("uint8", nullable=nullable)
    # A mask that is permuted takes the sides of its volume.
    sides = {tuple(sorted(shape[:3])): dtype for shape, dtype in found}
    turned = [(s[:3], sides[key]) for s, _ in volumes if (key := tuple(sorted(s[:3]))) in sides]
    kind = joint_tensor([*found, *turned])
    # Many tools save class ids as floats. The column is then int32, and refuses fractions.
    return Mask("int32" if "float" in kind.dtype else kind.dtype, kind.shape, nullable=nullable)


def plan_nifti(files: list[File], settings: Settings) -> ImportPlan:
    listed = own_labels(files) if settings.masks is None else listed_masks(settings, NIFTI_SUFFIXES)
    masks = Masks(files, listed) if listed or settings.masks is not None else None
    volumes, as_stored = masks.owners if masks else files, settings.upright is False
    cases = cases_of(volumes, masks)
    # The channels of a case are known by their numbers. A case with other ones is a bad input.
    numbers = [[f.stem[-4:] for f in case] if len(cases) < len(volumes) else [""] for case in cases]
    usual = max(Counter(map(tuple, numbers)).items(), key=lambda pair: (pair[1], len(pair[0])))[0]
    channels = len(usual)
    grids = _layouts(volumes)
    layouts = [(shape + (channels,) * (channels > 1), dtype) for shape, dtype in grids]
    schema: dict[str, Column] = {
        "volume": joint_tensor(layouts) if layouts else Tensor("float32"),
        "affine": Tensor("float64", (4, 4)),
        "header": Json(),
    }
    # A test case's labels are often withheld.
    unlabelled = {
        f for f, *_ in cases if masks and split_of_case(f.path) == "test" and not masks.of(f)
    }
    if masks:
        schema["mask"] = _mask_kind(masks, grids, nullable=bool(unlabelled))

    def make(number: int) -> Row:
        first, *others = cases[number]
        if tuple(numbers[number]) != usual:
            raise InputError(f"it has the channels {numbers[number]}, and other cases {[*usual]}")
        voxels, image = _read(first)
        if others:
            follow(conventions.CHANNELS)
            voxels = np.stack(
                [voxels, *(_on_grid_of(image, f, "channel", as_stored) for f in others)], -1
            )
        row = {"volume": voxels, "affine": image.affine, "header": _header(image)}
        if masks and first not in unlabelled:
            ids = _on_grid_of(image, masks.find(first), "mask", as_stored)
            # Saving ids with a scale in the header leaves them slightly off.
            is_near = ids.dtype.kind == "f" and np.allclose(ids, np.rint(ids), 0, 1e-3)
            row["mask"] = np.rint(ids) if is_near else ids
        return row

    def files_of(number: int) -> list[File]:
        return [*cases[number], *(masks.of(cases[number][0]) if masks else ())]

    paths = [first.path for first, *_ in cases]
    has_splits = len(splits := {*map(split_of_case, paths)}) > 1 and None not in splits
    split_of = split_of_case if has_splits else None
    plan = plan_per_path(
        "NIfTI volumes", paths, files_of, schema, make, settings, split_of, not has_splits
    )
    plan.used = [*volumes, *(masks.used if masks else ())]
    return plan
