"""The kinds that keep video and sound files."""

from dataclasses import dataclass
from functools import partial

from chunkwell.schema.column import Column, Traits, register
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.forks import delaying_forks


@register("VideoFile")
@dataclass(frozen=True, repr=False)
class VideoFile(Column):
    """Video files, kept byte for byte, that come back as upright RGB frames: uint8 (T, H, W, 3).

    A value is a path, or a file's bytes. Appending and decoding need the `video` extra. A slice or
    a clip reads only the packets under it, and equals that part of the whole.

    Args:
        nullable: whether a row may hold None.
        compression: as for `Tensor`. Video files seldom gain from it.
    """

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.media import VideoFileCodec

        return Traits(VideoFileCodec(partial(import_extra, "av", "video")), "file", "video")


@register("Audio")
@dataclass(frozen=True, repr=False)
class Audio(Column):
    """WAV, FLAC, Ogg and MP3 files, kept byte for byte, that come back as float32 (T, channels).

    A value is a path, a file's bytes, or `(samples, rate)`, which is stored as WAV. Appending and
    decoding need the `audio` extra. Rows may differ in their rates: see `ds[name].rate(row)`.

    Args:
        nullable: whether a row may hold None.
        compression: as for `Tensor`.
    """

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.media import AudioCodec

        return Traits(AudioCodec(partial(import_extra, "soundfile", "audio")), "file")
