"""Converts values to what an export holds: JSON Lines, and .npy files."""

import base64
import io
import json
from itertools import chain, repeat
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np

from chunkwell.read.batch import read_plan
from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.read.decode import spread
from chunkwell.read.values import values_of
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.codecs.casting import dtype_named, is_bfloat16
from chunkwell_encoders.codecs.json import number_texts, without_marks
from chunkwell_encoders.format.samples import Samples

FILE_EXPORTS = ("image", "frames", "file")
"""The `export` traits of the kinds whose values are exported as their stored files."""


def npy_file(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array.astype(np.float32) if is_bfloat16(array.dtype) else array)
    return file.getvalue()


def _json_default(value: Any) -> Any:
    """Converts a value that `json.dumps` cannot write by itself."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, complex):
        return [value.real, value.imag]
    return {n: value[n] for n in value.dtype.names} if value.dtype.names else value.tolist()


as_json = json.JSONEncoder(default=_json_default).encode


def json_lines(plan: Plan, schema: dict[str, Column]) -> bytes:
    """Returns a line of ASCII for each row of a fetched plan."""
    parts: list[Any] = []
    for name, kind in schema.items():
        key = f"{', ' if parts else '{'}{as_json(name)}: ".encode()
        parts += [repeat(key), _column_texts(plan[name], kind)]
    return b"".join(chain.from_iterable(zip(*parts, repeat(b"}\n"), strict=False)))


def _column_texts(plan: ColumnPlan, kind: Column) -> list[bytes]:
    traits = traits_of(kind)
    if traits.export in ("text", "json") or (traits.dtype and not traits.tile_kind):
        samples = values_of(plan, "run")
        if len(filled := samples.without_nones()) and (texts := _run_texts(filled, kind)):
            return texts if samples.present is None else spread(texts, samples.present, b"null")
    values = read_plan({"": plan}, {"": "raw" if traits.export in FILE_EXPORTS else "value"})[""]
    return [as_json(value).encode() for value in values]


def _run_texts(samples: Samples, kind: Column) -> list[bytes] | None:
    """Returns the JSON of each sample, or None if they must be converted one by one."""
    traits = traits_of(kind)
    if traits.dtype:
        return number_texts(samples, dtype_named(traits.dtype))
    if traits.export == "json":
        return without_marks(samples).split() if samples.elements(np.int8).min() >= 0 else None
    texts = traits.codec.decode_run(samples)
    names = map(traits.class_names.__getitem__, texts) if traits.class_names else texts
    return "\n".join(map(encode_basestring_ascii, names)).encode().split(b"\n")
