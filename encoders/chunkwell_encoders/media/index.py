"""The index stored in front of a video or sound file, so that parts of it can be found."""

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson

from chunkwell_encoders.base import Array, Buffer, Damaged, Shape
from chunkwell_encoders.format.integers import Unpacker, pack
from chunkwell_encoders.format.parts import Picks

HEAD = struct.Struct("<Iq")
"""The offset of the file in the sample, and its duration in microseconds."""
Library = Callable[[str], Any]
"""Imports and returns "av" or "soundfile", when it is first needed."""
_LIMIT = (1 << 63) - 1
_MALFORMED = (
    struct.error,
    zlib.error,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


def encode_index(duration: int, settings: dict[str, Any], sequences: Sequence[Any]) -> bytes:
    steps = (pack(np.diff(np.asarray(one, np.int64), prepend=0)) for one in sequences)
    body = zlib.compress(b"".join([orjson.dumps(settings), b"\n", *steps]))
    return HEAD.pack(HEAD.size + len(body), duration) + body


class Index(ABC):
    """The parsed index of a sample of `size` bytes that decodes to `shape`.

    The file begins at offset `start` of the sample. Other offsets count from the start of the file.
    """

    def __init__(self, data: Buffer, size: int, shape: Shape) -> None:
        try:
            self.start, self.duration = HEAD.unpack_from(data)
            text, _, rest = zlib.decompress(data[HEAD.size : self.start]).partition(b"\n")
            source, sequences = Unpacker(memoryview(rest)), []
            while source.rest:
                sequences.append(source.take_within(-_LIMIT, _LIMIT).cumsum())
            self.size, self.shape = size - self.start, shape
            self.weight = 1024 + len(text) + sum(one.nbytes for one in sequences) * 3 // 2
            """The approximate bytes of memory that this index takes, for the cache's budget."""
            is_consistent = self._load(orjson.loads(text), *sequences)
        except _MALFORMED as error:
            raise Damaged(f"the index of the file cannot be read: {error}") from error
        if not is_consistent:
            raise Damaged("the index does not fit its file")

    @abstractmethod
    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        """Loads the settings and sequences given to `encode_index`. Returns False if invalid."""

    def for_read(self) -> "Index":
        """Returns the index whose `spans` and `decode` one read must use."""
        return self

    @abstractmethod
    def count_before(self, time: int) -> int:
        """Returns the number of frames or samples that start before `time`."""

    @abstractmethod
    def times(self, picks: Picks) -> Array:
        """Returns the start times of the picked frames or samples, in microseconds."""

    @abstractmethod
    def spans(self, picks: Picks) -> Array:
        """Returns the (start, end) byte ranges that `decode` needs. `picks` must not be empty."""

    @abstractmethod
    def decode(self, library: Library, data: Buffer, picks: Picks, crop: Any) -> Array:
        """Decodes the picks. `data` is the concatenated bytes of `spans(picks)`."""
