"""Decodes sounds to float32 of shape (T, channels), through soundfile or PyAV."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Refused, checksum
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.media.ffmpeg import bare_decoder, decoded, first_stream, padded_packet

CHECKPOINT_STEP, PROBE_SAMPLES = 1 << 16, 1 << 13
"""The samples from one checkpoint to the next, and the samples that are checksummed at each."""


@contextmanager
def opened(soundfile: Any, file: Buffer, is_whole: bool = True, **layout: Any) -> Iterator[Any]:
    with delaying_forks:  # soundfile opens files under a lock, which a fork must not catch held.
        sound = soundfile.SoundFile(io.BytesIO(file), **layout)
    with sound:
        if is_whole and sound.seekable():
            sound.seek(0)  # As `soundfile.read` does. It changes the last bit of some MP3s.
        # Make `seekable()` return False. Otherwise soundfile seeks after every read, which
        # disturbs the decoder.
        vars(sound)["seekable"] = bool
        yield sound


def read(sound: Any, count: int) -> Array:
    samples: Array = sound.read(count, "float32", always_2d=True)
    return samples


def probe_digest(probe: Array) -> int:
    """Returns the checksum of a checkpoint's samples.

    Returns 0 if they are too few or end in silence, since a match would then not confirm a seek.
    """
    is_usable = len(probe) == PROBE_SAMPLES and probe[-PROBE_SAMPLES // 8 :].any()
    return checksum(probe.tobytes()) >> 32 if is_usable else 0


def blocks_of(sound: Any, size: int = PROBE_SAMPLES) -> Iterator[Array]:
    """Yields the rest of an open sound, `size` samples at a time."""
    while len(block := read(sound, size)):
        yield block


def file_blocks(soundfile: Any, file: Buffer, is_whole: bool, position: int = 0) -> Iterator[Array]:
    with opened(soundfile, file, is_whole) as sound:
        if position:
            sound.seek(position)
        yield from blocks_of(sound)


def samples_of(frame: Any) -> Array:
    """Returns the samples of PyAV's frame. Integers become fractions of their range."""
    array: Array = frame.to_ndarray()
    array = array.T if frame.format.is_planar else array.reshape(frame.samples, -1)
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    half = np.float32(2 ** (8 * array.itemsize - 1))
    return np.asarray(array.astype(np.float32) / half - np.float32(array.dtype.kind == "u"))


def demuxed_frames(av: Any, stream: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yields each packet with its frames. The last packet is empty, and flushes the decoder."""
    has_begun = has_failed = False
    for packet in stream.container.demux(stream):
        if has_failed and packet.size:
            raise Refused("its sound is damaged")
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # A broadcast may begin and end inside a packet.
            frames, has_failed = [], has_begun
        has_begun |= bool(frames)
        yield packet, frames


def container_blocks(av: Any, file: Buffer) -> Iterator[Array]:
    with first_stream(av, file, "audio") as stream:
        for _, frames in demuxed_frames(av, stream):
            yield from map(samples_of, frames)


def packet_blocks(av: Any, settings: dict[str, Any], packets: Iterable[Buffer]) -> Iterator[Array]:
    numbered = enumerate(padded_packet(av, data) for data in packets)
    return map(samples_of, decoded(bare_decoder(av, settings), numbered, av.InvalidDataError))
