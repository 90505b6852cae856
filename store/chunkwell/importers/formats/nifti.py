"""NIfTI-1 and NIfTI-2 volumes, through nibabel."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.archives import check_expansion
from chunkwell.importers.files import File
from chunkwell.importers.formats.class_maps import Masks, plan_with_masks
from chunkwell.importers.inference import joint_tensor
from chunkwell.importers.plan import Plan, Row, Settings
from chunkwell.importers.report import note
from chunkwell.schema import Column, Json, Tensor
from chunkwell.schema.pictures import Mask
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import check_size

NIFTI_SUFFIXES = {".nii", ".nii.gz"}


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


def _tensor_for(files: list[File]) -> Tensor | None:
    layouts = []
    for file in files:
        with suppress(InputError, OSError), _opened(file) as (image, _):
            layouts.append(_layout(file, image))
    return joint_tensor(layouts) if layouts else None


def _header(image: Any) -> dict[str, Any]:
    fields = {name: image.header[name].tolist() for name in image.header}
    fields |= {"scl_slope": float(image.dataobj.slope), "scl_inter": float(image.dataobj.inter)}
    if image.header.extensions:
        note("a NIfTI header's extensions are left out")
    return {n: v.decode("latin-1") if isinstance(v, bytes) else v for n, v in fields.items()}


def plan_nifti(files: list[File], settings: Settings) -> Plan:
    masks = None if settings.masks is None else Masks(files, settings, NIFTI_SUFFIXES)
    files = masks.owners if masks else files
    schema: dict[str, Column] = {
        "volume": _tensor_for(files) or Tensor("float32"),
        "affine": Tensor("float64", (4, 4)),
        "header": Json(),
    }
    if masks:
        found = _tensor_for(masks.listed) or Tensor("uint8")
        # Many tools save class ids as floats. The column is then int32, and refuses fractions.
        schema["mask"] = Mask("int32" if "float" in found.dtype else found.dtype, found.shape)

    def make(file: File) -> Row:
        voxels, image = _read(file)
        row = {"volume": voxels, "affine": image.affine, "header": _header(image)}
        if masks:
            ids, mask_image = _read(masks.find(file))
            # Saving ids with a scale in the header leaves them slightly off.
            is_near = ids.dtype.kind == "f" and np.allclose(ids, np.rint(ids), 0, 1e-3)
            row["mask"] = np.rint(ids) if is_near else ids
            same_shape = mask_image.shape[:3] == image.shape[:3]
            if not (same_shape and np.allclose(mask_image.affine, image.affine, atol=0.01)):
                note("a volume and its mask differ in shape or affine")
        return row

    return plan_with_masks("NIfTI volumes", files, masks, schema, make, settings)
