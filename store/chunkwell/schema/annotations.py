"""Tensors that know what they mean, so that they can be cropped and drawn."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from chunkwell.errors import SchemaError
from chunkwell.schema.column import Column, Traits, read_alike, register, traits_of
from chunkwell.schema.kinds import Label, Tensor, dtype_name
from chunkwell.util.frozen import ClassNames
from chunkwell_encoders.codecs.boxes import BOX_FORMATS, BoxesCodec
from chunkwell_encoders.codecs.labels import LabelsCodec


@dataclass(frozen=True, eq=False, repr=False)
class _Annotations(Tensor):
    """A tensor with one entry for each object of a row. Each subclass sets its shape."""

    dtype: Any = field(default="float32", init=False)
    shape: Sequence[int | None] | None = field(default=None, init=False)
    tile: Sequence[int] | None = field(default=None, init=False)


@register("Boxes")
@dataclass(frozen=True, eq=False, repr=False)
class Boxes(_Annotations):
    """A column of bounding boxes in pixels, as float32 of shape (N, 4).

    It is a `Tensor` that crops move and that `show` and `browse` draw.

    Args:
        format: "xywh", the default, is the left, top, width and height, as in COCO. "xyxy" is the
            left, top, right and bottom. "cxcywh" is the centre, width and height.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid.
    """

    format: Literal["xywh", "xyxy", "cxcywh"] = "xywh"

    def _normalise(self) -> None:
        self._set("format", str(self.format).lower())
        if self.format not in BOX_FORMATS:
            raise SchemaError(f"a box's format is one of {BOX_FORMATS}, found {self.format!r}")
        self._set("shape", (None, 4))

    def _describe(self) -> Traits:
        return Traits(BoxesCodec(self.format), "array", "boxes", self.dtype, box_format=self.format)


class _UnknownPairs(tuple[Sequence[int], ...]):
    """An empty default, which can be told apart from a statement that there are no pairs."""


@register("Keypoints")
@dataclass(frozen=True, eq=False, repr=False)
class Keypoints(_Annotations):
    """A column of objects' points, as float32 of shape (N, count, 3): x, y and visibility.

    It is a `Tensor` that crops move and that `show` and `browse` draw. x and y are in pixels.

    Args:
        count: the number of points of each object.
        flip_pairs: pairs of indices of the points that change places in a mirror, such as the two
            eyes. Pass `[]` if there are none. If it is left out or None, the pairs are unknown,
            and no crop flips the column.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid, or a point is in two pairs.
    """

    count: int = field()
    flip_pairs: Sequence[Sequence[int]] | None = _UnknownPairs()
    _can_flip: bool = field(default=False, init=False)

    _writers_settings = ("compression", "unpaired")

    def _normalise(self) -> None:
        is_stated = self.flip_pairs is not None and type(self.flip_pairs) is not _UnknownPairs
        given: Any = self.flip_pairs if is_stated else ()
        try:
            count = operator.index(self.count)
            pairs = tuple((operator.index(a), operator.index(b)) for a, b in given)
        except (TypeError, ValueError):
            count, pairs = 0, ()
        if count < 1:
            raise SchemaError(
                "Keypoints takes a count of at least 1, and pairs as in [(1, 2), (3, 4)]; "
                f"found {self.count!r} and {self.flip_pairs!r:.80}"
            )
        for point, times in Counter(point for pair in pairs for point in pair).items():
            if times > 1 or not 0 <= point < count:
                problem = "is in flip_pairs twice" if times > 1 else f"is outside 0 to {count - 1}"
                raise SchemaError(f"keypoint {point} {problem}")
        self._set("count", count)
        self._set("_can_flip", is_stated or count == 1)
        self._set("flip_pairs", pairs if self._can_flip else _UnknownPairs())
        self._set("shape", (None, count, 3))

    def _describe(self) -> Traits:
        pairs = self.flip_pairs if self._can_flip else None
        return super()._describe()._replace(spatial="keypoints", flip_pairs=pairs)

    def _is_stated(self, name: str) -> bool:
        return name == "flip_pairs" and self._can_flip and self.count > 1

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"flip_pairs": tuple(self.flip_pairs or ())}
        is_unpaired = self._is_stated("flip_pairs") and not self.flip_pairs
        return settings | ({"unpaired": True} if is_unpaired else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        if not (settings.pop("unpaired", False) or settings.get("flip_pairs")):
            settings["flip_pairs"] = None
        return super()._from_settings(settings)


@register("Labels")
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Labels(_Annotations):
    """A column with a class for each object of a row, which reads as an array of ids, (N,).

    It takes a list of names or ids. For one class in each row, use `Label`.

    Args:
        names: a list, in which a name's index is its id, or a dict from ids to names.
        dtype: an integer type that holds every id. By default "int64".
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid, or a name is given twice.

    Example:
        >>> schema = {"boxes": cw.Boxes("xyxy"), "labels": cw.Labels({17: "cat", 18: "dog"})}
        >>> objects = cw.create("objects", schema)
        >>> with objects.writer() as w:
        ...     w.append({"boxes": [[0, 0, 9, 9], [5, 5, 8, 8]], "labels": ["dog", "cat"]})
        >>> objects[0]["labels"].tolist()
        [18, 17]
    """

    names: Sequence[str] | Mapping[int, str] = field()  # type: ignore[misc]
    dtype: Any = "int64"

    def __init__(
        self,
        names: Sequence[str] | Mapping[int, str],
        dtype: Any = "int64",
        *,
        nullable: bool = False,
        compression: str | None = None,
    ) -> None:
        vars(self).update(names=names, dtype=dtype, nullable=nullable, compression=compression)
        self.__post_init__()

    def _normalise(self) -> None:
        self._set("dtype", dtype_name(self.dtype, "iu", "an integer"))
        self._set("shape", (None,))
        if not isinstance(given := self.names, Mapping):
            self._set("names", Label(given).names)
        else:
            try:
                ids = list(map(operator.index, given))
            except TypeError:
                raise SchemaError(f"a dict of names maps ids to str, found {given!r:.80}") from None
            self._set("names", ClassNames(zip(ids, Label(list(given.values())).names, strict=True)))

    def _describe(self) -> Traits:
        codec = LabelsCodec(self.names, self.dtype)
        return Traits(codec, "array", dtype=self.dtype, classes=codec.classes)

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        if isinstance(self.names, Mapping):  # JSON has no keys but text.
            settings |= {"names": list(self.names.values()), "ids": list(self.names)}
        return settings

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        if "ids" in settings:
            settings["names"] = dict(zip(settings.pop("ids"), settings["names"], strict=True))
        return super()._from_settings(settings)


def plain_kind(kind: Column) -> Column:
    """Returns the plain `Tensor` that holds the same values."""
    if not isinstance(kind, _Annotations):
        return kind
    return Tensor(kind.dtype, kind.shape, nullable=kind.nullable, compression=kind.compression)


def joint_kind(kinds: Iterable[Column]) -> Column | None:
    """Returns one kind that is true of the samples of all these columns, or None if none is."""
    # Keypoints with unknown pairs come first, so that they are not flipped as the others are.
    first, *others = sorted(
        {id(kind): kind for kind in kinds}.values(),
        key=lambda kind: traits_of(kind).flip_pairs is not None,
    )
    others = [kind for kind in others if not read_alike(kind, first)]
    if not others:
        return first
    every, plain = [first, *others], plain_kind(first)
    if not all(read_alike(plain_kind(kind), plain) for kind in others):
        return None
    if not all(isinstance(kind, _Annotations) for kind in every):
        return plain
    if isinstance(first, Keypoints) and traits_of(first).flip_pairs is None:
        return first
    if not isinstance(first, Labels):
        return None
    pairs = {pair: 0 for kind in every for pair in (traits_of(kind).classes or {}).items()}
    classes = dict(list(pairs))
    if not len(pairs) == len(classes) == len(set(classes.values())):
        return None
    return Labels(classes, first.dtype, nullable=first.nullable, compression=first.compression)
