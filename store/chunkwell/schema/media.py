"""The kinds that keep video and sound files."""

from dataclasses import dataclass
from typing import Any

from chunkwell.schema.column import Column, Traits, register
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.forks import delaying_forks


def _library(name: str) -> Any:
    return import_extra(name, "video" if name == "av" else "audio")


@register("VideoFile")
@dataclass(frozen=True, eq=False, repr=False)
class VideoFile(Column):
    """A column of video files, which read as upright RGB frames: uint8 of shape (T, H, W, 3).

    It takes a path or a file's bytes, and keeps the file byte for byte. A slice or a clip decodes
    only the frames that it depends on. Appending and decoding need the `video` extra.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, since these files are compressed already.

    Raises:
        SchemaError: an argument is invalid.
    """

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.media import VideoFileCodec

        return Traits(VideoFileCodec(_library), "file", "video")


@register("Audio")
@dataclass(frozen=True, eq=False, repr=False)
class Audio(Column):
    """A column of sound files, which read as float32 of shape (T, channels).

    It takes a path or a file's bytes, and keeps the file byte for byte. It also takes `(samples,
    rate)`, which it stores as WAV. Nothing is resampled, so rows may differ in rate: see
    `ColumnView.rate`. WAV, FLAC, Ogg and MP3 need the `audio` extra. AAC, as in .m4a, and the
    sound of a video file need the `video` extra.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, since only WAV gains from it.

    Raises:
        SchemaError: an argument is invalid.
    """

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.media import AudioCodec

        return Traits(AudioCodec(_library), "file")
