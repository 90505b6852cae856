"""Stores JSON values exactly.

orjson is fast but turns NaN into null and huge integers into floats. A value that it cannot keep is
written by the standard library instead, after a `!` prefix that makes orjson reject it.
"""

import datetime
import gc
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson

from chunkwell_encoders.base import Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.kernels import is_plain_json
from chunkwell_encoders.limits import MAX_JSON_DEPTH, MAX_SAMPLE_BYTES

_EXTENDED = b"!"
# Python refuses to print an integer of over 4,300 digits, as that takes quadratic time.
_INTEGER_BOUND = 10**4300


class JsonCodec(Codec):
    gives_arrays = False
    bytes_per_byte = 8

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        data = _dumps_if_exact(value) or dumps(value)
        if len(data) > MAX_SAMPLE_BYTES:
            check_size(len(data))
        return data, ()

    def encode_start(self, values: list[Any], most_bytes: int) -> Samples:
        """Encodes the first values faster than `encode` does. It may stop at any of them."""
        parts, size = [], 0
        with suppress(TypeError):
            for data in map(orjson.dumps, values if is_plain_json(values) else ()):
                if (size := size + len(data)) > most_bytes:
                    break
                parts.append(data)
        return Samples.of_parts(parts, [()] * len(parts))

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        if not isinstance(source, TensorCodec) or samples.present is not None:
            return None
        texts = number_texts(samples, source.dtype)
        return None if texts is None else Samples.of_parts(texts, [()] * len(texts))

    def decode_run(self, samples: Samples) -> list[Any]:
        return self.decode_each(samples.split())

    def decode(self, data: Buffer, shape: Shape) -> Any:
        return loads(data)

    def decode_each(self, samples: list[Any]) -> list[Any]:
        # Making many containers triggers garbage collections, which can take most of the time
        # although JSON has no cycles. So the collector is paused. The pause starts and ends inside
        # one C call, `list(paused)`, so no other thread or fork sees it.
        values = map(orjson.loads, samples)
        paused = chain(iter(gc.disable, None), values, iter(gc.enable, None))
        collecting = gc.isenabled()
        try:
            return list(paused if collecting else values)
        except BaseException as error:
            if collecting:
                gc.enable()
            if not isinstance(error, orjson.JSONDecodeError):
                raise
        return super().decode_each(samples)

    def raw(self, data: Buffer, shape: Shape) -> bytes:
        return bytes(data).removeprefix(_EXTENDED)


def without_marks(samples: Samples) -> Samples:
    """Returns samples as JSON text, in which NaN and lone surrogates are as Python writes them."""
    data = samples.elements(np.uint8)
    if not len(data) or not (data[samples.bounds[:-1][samples.sizes > 0]] == _EXTENDED[0]).any():
        return samples
    return Samples.of([(_without_mark(data), shape) for data, shape in samples])


def _without_mark(data: bytes) -> bytes:
    text = data.removeprefix(_EXTENDED).decode(errors="surrogatepass")
    return text.encode(errors="backslashreplace")  # For a surrogate, that is JSON's escape too.


def number_texts(samples: Samples, dtype: np.dtype[Any]) -> list[bytes] | None:
    """Returns the JSON of each scalar or vector, none of which is None.

    Returns None for other shapes, and if any number is complex or not finite.
    """
    numbers, pattern = samples.elements(dtype), samples.pattern()
    if dtype.kind not in "biuf" or pattern is None or len(pattern) > 1:
        return None
    if dtype.kind == "f" and not np.isfinite(numbers := numbers.astype(float, copy=False)).all():
        return None
    text = orjson.dumps(np.require(numbers, None, "A"), option=orjson.OPT_SERIALIZE_NUMPY)
    if not pattern:
        return text[1:-1].split(b",")
    # The comma after each vector's last number becomes its end and the next one's start.
    lengths, marked = samples.shapes[1], np.frombuffer(bytearray(text), np.uint8)
    marked[np.flatnonzero(marked == ord(","))[lengths[lengths > 0].cumsum()[:-1] - 1]] = ord("|")
    texts = np.full(len(samples), b"[]", object)
    texts[lengths > 0] = np.array(marked.tobytes().replace(b"|", b"]|[").split(b"|"), object)
    return list(texts.tolist())


def dumps(value: Any) -> bytes:
    data = _dumps_if_exact(value)
    if data is None:
        plain = _plain(value, [])
        data = _dumps_if_exact(plain) or _EXTENDED + json.dumps(
            plain, separators=(",", ":"), ensure_ascii=False
        ).encode("utf-8", "surrogatepass")
    return data


def loads(data: Buffer) -> Any:
    try:
        if data[0] == _EXTENDED[0]:
            return json.loads(str(data[1:], "utf-8", "surrogatepass"))
        return orjson.loads(data)
    except (ValueError, IndexError, RecursionError) as error:
        raise Damaged(f"the value is not JSON: {error}") from error


def _dumps_if_exact(value: Any) -> bytes | None:
    if not is_plain_json(value):
        return None
    try:
        data = orjson.dumps(value)
    except TypeError:  # An integer beyond 64 bits, or a lone surrogate.
        return None
    return b"".join((data, b""))  # Copies, since orjson's result can be heavily over-allocated.


def _plain(value: Any, path: list[str | int]) -> Any:
    """Converts a value to JSON's own types. `path` is the keys that lead to it, for errors."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "Mm":
            if value.dtype.kind == "m":
                raise _refusal(path, "a timedelta has no JSON form")
            return np.datetime_as_string(value).tolist()  # type: ignore[arg-type]
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if abs(value) >= _INTEGER_BOUND:
            raise _refusal(path, "the integer has more than the limit of 4,300 digits")
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if not isinstance(value, Mapping | list | tuple):
        raise _refusal(path, f"{describe(value)} has no JSON form")
    if len(path) >= MAX_JSON_DEPTH:
        raise _refusal(path[:8], f"nested over {MAX_JSON_DEPTH} deep, or contains itself")
    is_mapping = isinstance(value, Mapping)
    result: dict[Any, Any] = {}
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        if is_mapping and not isinstance(key, str):
            raise _refusal(path, f"key {key!r} is not a str, and would come back as one")
        path.append(key)
        result[str.__str__(key) if isinstance(key, str) else key] = _plain(item, path)
        path.pop()
    return result if is_mapping else list(result.values())


def _refusal(path: list[str | int], reason: str) -> Refused:
    return Refused(f"at value{''.join(f'[{step!r}]' for step in path)}: {reason}")
