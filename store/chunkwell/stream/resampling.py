"""Brings a stream's sounds to one rate."""

import math
from dataclasses import dataclass

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.util.arguments import import_extra, whole_number
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.rated import with_rate
from chunkwell_encoders.format.parts import Playback

_MOST_RATE = 1 << 21
_FILTER_REACH = 256  # In samples of the lower rate. soxr's filter reaches less than half as far.


@dataclass(frozen=True)
class Resample:
    """The rate that a stream's `decode=` brings an `Audio` column to. Needs the `audio` extra.

    It uses soxr's high quality. Clips and windows are slices of the whole resampled sound, and read
    only their own part.

    Args:
        rate: the number of samples a second.
        mono: average the channels into one, so that the shape is (T, 1). Off by default.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> sounds = cw.create("sounds", {"audio": cw.Audio()})
        >>> with sounds.writer() as w:
        ...     w.append({"audio": (np.zeros((44_100, 2)), 44_100)})
        >>> (batch,) = sounds.stream(decode={"audio": cw.Resample(16_000, mono=True)})
        >>> batch["audio"][0].shape, batch["audio_rate"].tolist()
        ((16000, 1), [16000])
    """

    rate: int
    mono: bool = False

    def __post_init__(self) -> None:
        if self.mono not in (False, True):
            raise UsageError(f"Resample takes only the new rate, then mono; found {self.mono!r}")
        object.__setattr__(self, "rate", whole_number("rate", self.rate, 1))
        if self.rate > _MOST_RATE:
            raise UsageError(f"a rate of {self.rate:,} is past the limit of {_MOST_RATE:,}")


def _length_at(wanted: Resample, count: int, rate: int) -> int:
    """Returns how many samples a sound of `count` has once it is resampled."""
    return (2 * count * wanted.rate + rate) // (2 * rate)


def new_samples(wanted: Resample, file: Playback) -> range:
    """Returns the samples at the new rate that a sound has, or that start in a window of one."""
    count, times = _length_at(wanted, file.index.shape[0], file.index.rate), file.interval
    if times is None:
        return range(count)
    first, end = (file.index.count_before(time, wanted.rate) for time in (times.start, times.stop))
    return range(min(first, count), min(max(first, end), count))


def source_range(wanted: Resample, clip: range, count: int, rate: int) -> range:
    """Returns the samples of a sound that a clip at the new rate depends on.

    They start where both rates have a sample, so the clip is a slice of the whole resampled sound.
    """
    reach = 0 if rate == wanted.rate else _FILTER_REACH * -(-rate // wanted.rate)
    period = rate // math.gcd(rate, wanted.rate)
    first = max(clip.start * rate // wanted.rate - reach, 0) // period * period
    return range(min(first, count), min(-(-clip.stop * rate // wanted.rate) + reach, count))


def resampled(wanted: Resample, sound: Array, rate: int, clip: range | None, shape: Shape) -> Array:
    """Converts a sound of `shape`. With a clip, `sound` is only that clip's `source_range`."""
    if wanted.mono and sound.shape[1] > 1:
        # Far faster than `mean`, which would loop over each sample's few channels.
        sound = (sum(sound.T[1:], sound[:, 0]) / np.float32(sound.shape[1]))[:, None]
    count = _length_at(wanted, len(sound), rate)
    if rate != wanted.rate:
        sound = import_extra("soxr", "audio").resample(sound, rate, wanted.rate)[:count]
        sound = np.pad(sound, [(0, count - len(sound)), (0, 0)]) if len(sound) < count else sound
    if clip is not None:
        first = source_range(wanted, clip, shape[0], rate).start * wanted.rate // rate
        sound = sound[clip.start - first : clip.stop - first : clip.step].copy()
    return with_rate(sound, wanted.rate) if clip is None or clip.step == 1 else sound
