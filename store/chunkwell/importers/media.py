"""Recognises video and sound files, by their extensions or by their bytes."""

import re
from importlib.util import find_spec
from typing import ClassVar

from chunkwell.importers.report import note
from chunkwell.schema import Bytes, Column
from chunkwell.schema.media import Audio, VideoFile
from chunkwell.util.arguments import install_advice
from chunkwell_encoders.media.containers import is_ogg_sound, suffix_of

# The brands of MP4-like files that hold still images. A brand starts at byte 8.
_PICTURE_BRANDS = (b"avif", b"avis", b"hei", b"mif1", b"crx")


class MediaFile(bytes):
    """Bytes known to be a file for a column of `kind`."""

    kind: ClassVar[type[Column]]
    suffixes: ClassVar[frozenset[str]]
    package: ClassVar[str]
    extra: ClassVar[str]

    @classmethod
    def column(cls, nullable: bool) -> Column:
        """Returns the kind for a table's or shard's field that holds such files.

        It is `Bytes` if the decoder is not installed, so that a table imports without the extra.
        """
        if find_spec(cls.package):
            return cls.kind(nullable=nullable)
        advice = install_advice(cls.extra)
        note(f"{cls.extra} files are kept as plain bytes; to decode them, {advice}", "")
        return Bytes(nullable=nullable)


class VideoBytes(MediaFile):
    kind, package, extra = VideoFile, "av", "video"
    suffixes = frozenset([".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv"])
    suffixes |= {".mpg", ".mpeg", ".ogv", ".ts", ".mts", ".m2ts"}


class SoundBytes(MediaFile):
    kind, package, extra = Audio, "soundfile", "audio"
    suffixes = frozenset([".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3"])
    suffixes |= {".m4a", ".m4b", ".aac", ".mka", ".weba", ".wma"}


MEDIA: dict[str, type[MediaFile]] = {"Video": VideoBytes, "Audio": SoundBytes}
"""The media types, by the names of their Hugging Face features."""


def media_by_suffix(*suffixes: str) -> type[MediaFile] | None:
    """Returns the media type that all these extensions belong to, if there is one."""
    return next((media for media in MEDIA.values() if media.suffixes.issuperset(suffixes)), None)


def media_by_content(file: bytes) -> type[MediaFile] | None:
    """Returns the media type that a file's bytes show, or None.

    MP4 and Matroska files may hold only sound, so their tracks decide.
    """
    suffix = suffix_of(file)
    if suffix in ("mp4", "mov"):
        tracks = re.findall(rb"hdlr.{8}(vide|soun)", file, re.DOTALL)
        if not tracks or file.startswith(_PICTURE_BRANDS, 8):
            return None
        return VideoBytes if b"vide" in tracks else SoundBytes
    if suffix in ("webm", "mkv"):  # 0x86 is the CodecID element, and video codecs start with "V_".
        tracks = re.findall(rb"\x86[\x80-\xff]([VA])_[A-Z]{2}", file[: 1 << 16])
        return VideoBytes if b"V" in tracks else SoundBytes if tracks else None
    if suffix == "ogg" and not is_ogg_sound(file):
        return None
    return media_by_suffix(f".{suffix}")
