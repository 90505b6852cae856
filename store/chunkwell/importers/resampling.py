"""Gives a sound file the rate and channels that its Hugging Face feature promises."""

from collections.abc import Mapping
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.media import SoundBytes
from chunkwell.importers.report import follow, note
from chunkwell.schema import traits_of
from chunkwell.schema.media import Audio
from chunkwell.util.arguments import import_extra


class CastSound(SoundBytes):
    """A sound file, with the `rate` and `channels` that it is to be stored with, or None."""

    rate: int | None
    channels: int | None


def as_feature_says(file: bytes, feature: Mapping[str, Any]) -> SoundBytes:
    """Marks a file with the rate and channels of an `Audio` feature, for `resampled`."""
    sound = CastSound(file)
    sound.rate, sound.channels = feature.get("sampling_rate"), feature.get("num_channels")
    return sound if sound.rate or sound.channels else SoundBytes(file)


def resampled(sound: CastSound) -> Any:
    """Returns the value for an `Audio` column: the file if it fits, or else samples and a rate."""
    codec: Any = traits_of(Audio()).codec
    rate, channels = codec.layout_of(sound)
    if (sound.rate or rate, sound.channels or channels) == (rate, channels):
        return sound
    follow(conventions.RATE)
    samples = codec.decode(*codec.encode(sound))
    if sound.channels and sound.channels != channels:
        if 1 not in (sound.channels, channels):
            raise InputError(
                f"it has {channels} channels, which cannot be mixed to {sound.channels}"
            )
        samples = samples.mean(1, keepdims=True).repeat(sound.channels, 1)
    if sound.rate and sound.rate != rate:
        samples = import_extra("soxr", "audio").resample(samples, rate, sound.rate)
    note("sounds are resampled as their feature says, and stored as WAV, which takes more room", "")
    return samples, sound.rate or rate
