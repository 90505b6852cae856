"""The basic kinds of column: tensors, JSON, text, bytes and a label."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.schema.column import (
    Column,
    Traits,
    column_from_json,
    column_to_json,
    register,
    traits_of,
)
from chunkwell.util.frozen import LabelNames
from chunkwell_encoders.codecs.casting import dtype_named, is_bfloat16
from chunkwell_encoders.codecs.json import JsonCodec
from chunkwell_encoders.codecs.label import LabelCodec
from chunkwell_encoders.codecs.tensor import SequenceCodec, TensorCodec, TileCodec
from chunkwell_encoders.codecs.text import BytesCodec, TextCodec
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.limits import MAX_RANK

if TYPE_CHECKING:
    from chunkwell.schema.pictures import Image, Mask

_DTYPE_NAMES = {char: str(np.dtype(char).name) for char in np.typecodes["All"]}  # `name` is slow.


def dtype_name(dtype: Any, kinds: str, wanted: str) -> str:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        dtype = dtype_named(dtype) if isinstance(dtype, str) else dtype
        resolved = np.dtype(dtype if dtype is not None else "no dtype")
    except (TypeError, ValueError, SyntaxError):
        raise SchemaError(f"{dtype!r} is not a NumPy dtype") from None
    if is_bfloat16(resolved) and "f" in kinds:
        return "bfloat16"
    if resolved.kind not in kinds or resolved.char in "gG":
        raise SchemaError(f"expected a dtype that is {wanted}, found {resolved}")
    return _DTYPE_NAMES[resolved.char]


def checked_shape(shape: Any) -> tuple[int | None, ...] | None:
    if shape is None:
        return None
    try:
        sizes = tuple(None if size is None else operator.index(size) for size in shape)
        if len(sizes) <= MAX_RANK and all(size is None or size >= 0 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise SchemaError(
        f"a shape is a tuple of up to {MAX_RANK} sizes, with None for a ragged axis; "
        f"found {shape!r}"
    )


def checked_tile(tile: Any) -> tuple[int, ...] | None:
    with suppress(TypeError):
        sizes = None if tile is None else tuple(map(operator.index, tile))
        if sizes is None or (0 < len(sizes) <= MAX_RANK and min(sizes) > 0):
            return sizes
    raise SchemaError(f"a tile is a size for each axis, as in (64, 64, 64); found {tile!r}")


def tiled_traits(
    kind: "Tensor | Mask | Image", spare_axis: Literal["channels", "instances"] | None = None
) -> Traits:
    with delaying_forks:
        from chunkwell_encoders.codecs.tiled import TiledCodec

    of_tile = column_from_json(
        column_to_json(kind) | {"tile": None, "shape": None, "nullable": False}
    )
    traits = traits_of(of_tile)
    tiles = TileCodec(kind.dtype, kind.compression) if isinstance(kind, Tensor) else traits.codec
    codec = TiledCodec(tiles, tuple(kind.tile or ()), spare_axis, checked_shape(kind.shape))
    return traits._replace(codec=codec, tile_kind=of_tile)


@register("Tensor")
@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Column):
    """A column of arrays of one dtype.

    It takes arrays in any memory or byte order, lists, numbers and CPU torch tensors. Floats are
    rounded to a float dtype, and any other change of a value is refused.

    Args:
        dtype: bool, or an integer, float or complex type, as NumPy or torch names it. "bfloat16"
            reads as ml_dtypes arrays, and from a `Loader` as `torch.bfloat16`.
        shape: the shape of every value, with None for an axis whose size varies, and `()` for a
            scalar. A batch stacks the values only if the whole shape is fixed. By default any
            shape.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest. "blosc" is zstd after a byte shuffle, and suits
            floats.
        tile: a size for each axis, to store each sample as tiles. Any part then reads alone, and a
            sample may be larger than memory. Each sample gets files of its own, so use it only for
            samples over about a megabyte. By default none.

    Raises:
        SchemaError: an argument is invalid.

    Example:
        >>> label, tokens = cw.Tensor("int64", ()), cw.Tensor("int32", (None,))
        >>> volume = cw.Tensor("int16", tile=(32, 32, 32), compression="lz4")
    """

    dtype: Any
    shape: Sequence[int | None] | None = None
    _: KW_ONLY
    tile: Sequence[int] | None = None

    def _normalise(self) -> None:
        wanted = "bool, integer, float or complex of a standard width"
        self._set("dtype", dtype_name(self.dtype, "biufc", wanted))
        self._set("shape", checked_shape(self.shape))
        self._set("tile", checked_tile(self.tile))

    def _describe(self) -> Traits:
        if self.tile:
            return tiled_traits(self)
        shape = checked_shape(self.shape)
        is_sequence = not self.compression and SequenceCodec.suits(self.dtype, shape)
        codec = (SequenceCodec if is_sequence else TensorCodec)(self.dtype, shape)
        return Traits(codec, "array", "array", self.dtype)


@register("Json")
@dataclass(frozen=True, eq=False, repr=False)
class Json(Column):
    """A column of JSON values of any structure.

    NaN, infinities and huge integers are kept, and `True`, `1` and `1.0` stay three types. Tuples
    and arrays come back as lists, and dates as ISO 8601 text. Keys must be text.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4", which takes documents one by one, so short ones stay as they are and
            read fastest. The others compress documents under 1 KiB together, which saves more space
            but slows random reads.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(JsonCodec(), "json")


@register("Text")
@dataclass(frozen=True, eq=False, repr=False)
class Text(Column):
    """A column of `str` values.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4". The others save more space on short texts, but slow random reads.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(TextCodec(), "text")


@register("Bytes")
@dataclass(frozen=True, eq=False, repr=False)
class Bytes(Column):
    """A column of `bytes` values.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid.
    """

    def _describe(self) -> Traits:
        return Traits(BytesCodec(), "bytes")


@register("Label")
@dataclass(frozen=True, eq=False, repr=False)
class Label(Column):
    """A column with one class in each row, which reads as the class's index.

    It takes a name or an index, and a `str` is always a name. A row gives an `int`, and a batch an
    int64 array.

    Args:
        names: the classes' names, in the order of their indices. `Writer.add_labels` adds more.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4".

    Raises:
        SchemaError: an argument is invalid, or a name is given twice.
    """

    names: Sequence[str]
    _: KW_ONLY
    compression: str | None = "lz4"

    def _normalise(self) -> None:
        given: Any = self.names
        if isinstance(given, str | set | frozenset | Mapping) or not isinstance(given, Iterable):
            raise SchemaError(f"label names are a list of str in index order, found {given!r:.80}")
        names = list(given)
        if others := [name for name in names if not isinstance(name, str)]:
            raise SchemaError(f"a label name is a str, found {others[0]!r}")
        if len(set(names)) < len(names):
            repeated = next(name for name, count in Counter(names).items() if count > 1)
            raise SchemaError(f"label name {repeated!r} is given twice")
        self._set("names", LabelNames(map(str, names)))

    def _describe(self) -> Traits:
        return Traits(LabelCodec(self.names), "text", class_names=self.names)
