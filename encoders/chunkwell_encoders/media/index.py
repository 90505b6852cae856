"""What is stored in front of a video or sound file, so that parts of it can be found."""

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from chunkwell_encoders.base import Array, Buffer, Damaged, Shape
from chunkwell_encoders.format.integers import Unpacker, pack
from chunkwell_encoders.format.parts import Picks

HEAD = struct.Struct("<Iq")
"""Where the file starts in the sample, and how many microseconds it lasts."""
_LIMIT = (1 << 63) - 1


def encode_index(duration: int, settings: dict[str, Any], sequences: Sequence[Any]) -> bytes:
    steps = (pack(np.diff(np.asarray(one, np.int64), prepend=0)) for one in sequences)
    body = zlib.compress(b"".join([orjson.dumps(settings), b"\n", *steps]))
    return HEAD.pack(HEAD.size + len(body), duration) + body


class Index(ABC):
    """Of a file of `size` bytes that decodes to `shape`. Offsets are those in the file."""

    def __init__(self, data: Buffer, size: int, shape: Shape) -> None:
        try:
            self.start, self.duration = HEAD.unpack_from(data)
            text, _, rest = zlib.decompress(data[HEAD.size : self.start]).partition(b"\n")
            source, sequences = Unpacker(memoryview(rest)), []
            while source.rest:
                sequences.append(source.take_within(-_LIMIT, _LIMIT).cumsum())
            self.size, self.shape = size - self.start, shape
            self.weight = 1024 + len(text) + sum(one.nbytes for one in sequences) * 3 // 2
            """About the bytes that it holds."""
            is_sound = self._load(orjson.loads(text), *sequences)
        except (struct.error, zlib.error, LookupError, TypeError, ValueError) as error:
            raise Damaged(f"the index of the file cannot be read: {error}") from error
        if not is_sound:
            raise Damaged("the index does not fit its file")

    @abstractmethod
    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        """Takes what `encode_index` was given. Returns whether that is consistent."""

    @abstractmethod
    def first_from(self, time: int) -> int:
        """How many frames or samples start before a time."""

    @abstractmethod
    def times(self, picks: Picks) -> Array:
        """When some frames or samples start, in microseconds."""

    @abstractmethod
    def spans(self, picks: Picks) -> Array:
        """The start and end of each run of bytes that `decode` needs for one pick or more."""

    @abstractmethod
    def decode(self, library: Any, data: Buffer, picks: Picks, crop: Any) -> Array:
        """From those bytes, joined."""
