"""Wraps PyAV. Each read has its own single-threaded decoder, so forks and threads are safe."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from chunkwell_encoders.base import Array, Buffer, Refused
from chunkwell_encoders.limits import MAX_FRAME_PIXELS
from chunkwell_encoders.media.containers import suffix_of

# Playlists and scripts are left out: they make FFmpeg open other files and addresses.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,nut,mxf,gif,yuv4mpegpipe,h264,hevc,aac,flac"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
CONTEXT_SETTINGS = (
    *("width", "height", "pix_fmt", "codec_tag", "bits_per_coded_sample", "reorder_depth"),
    *("color_range", "colorspace", "color_primaries", "color_trc"),
)
"""The decoder settings that come from the container, apart from the extradata."""


@contextmanager
def first_stream(av: Any, file: Buffer, kind: str = "video") -> Iterator[Any]:
    """Opens a file, and yields its first "video" or "audio" stream that is not a cover picture."""
    # Before PyAV 19, a title that is not UTF-8 is an error.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    # FFmpeg cannot recognise a transport stream of only a few packets.
    known = "mpegts" if suffix_of(bytes(file[:1024])) in ("ts", "mts") else None
    # With `options` instead of `container_options`, PyAV 17 crashes if streams are found late.
    with av.open(io.BytesIO(file), "r", known, container_options=_OPTIONS, **lenient) as container:
        if (stream := first_of(av, container, kind)) is None:
            raise Refused(f"it has no {kind} stream")
        if stream.codec_context is None:
            raise Refused(f"PyAV has no decoder for its {kind}")
        _limit_decoder(stream.codec_context)
        yield stream


def first_of(av: Any, container: Any, kind: str) -> Any:
    covers = av.stream.Disposition.attached_pic
    return next((s for s in getattr(container.streams, kind) if not s.disposition & covers), None)


def _limit_decoder(context: Any) -> None:
    context.thread_count, context.options = 1, {"max_pixels": str(MAX_FRAME_PIXELS)}


def packets_of(stream: Any) -> Iterator[Any]:
    return (packet for packet in stream.container.demux(stream) if packet.size)


def show_all_frames(av: Any, context: Any) -> None:
    """Stops a decoder that starts in mid-file from withholding the frames that it doubts.

    Which those are depends on the packets that follow, and the index knows which are right.
    """
    context.flags2 |= av.codec.context.Flags2.show_all


def decoder_settings(context: Any, stated: dict[str, Any]) -> dict[str, Any]:
    """Returns what `bare_decoder` needs to decode as `context` does. It is given `stated` as is."""
    extradata = bytes(context.extradata or b"").hex()
    return {"codec": context.name, "extradata": extradata, "context": stated}


def bare_decoder(av: Any, settings: dict[str, Any]) -> Any:
    """Creates a decoder from an index's settings, for packets that come with no container."""
    context = av.CodecContext.create(settings["codec"], "r")
    _limit_decoder(context)
    show_all_frames(av, context)
    if settings.get("strict"):
        context.options |= {"err_detect": "explode"}
    for name, value in settings["context"].items():
        setattr(context, name, value)
    if settings["extradata"]:
        context.extradata = bytes.fromhex(settings["extradata"])
    return context


def padded_packet(av: Any, data: Buffer) -> Any:
    """Copies bytes into a packet that PyAV pads, since decoders read a little past the end."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet


def decoded(context: Any, packets: Iterable[tuple[int, Any]], ignored: Any = ()) -> Iterator[Any]:
    """Decodes (number, packet) pairs, then flushes. Each frame's `pts` is its packet's number.

    A packet that raises one of the `ignored` exception types is skipped.
    """
    for number, packet in chain(packets, [(0, None)]):
        if packet is not None:
            packet.pts, packet.dts = number, None
        try:
            frames = context.decode(packet)
        except ignored:
            continue
        yield from frames


class ToRgb:
    """Converts frames to RGB, reusing one scaler: making one costs more than a small frame does."""

    def __init__(self, av: Any) -> None:
        self._reformatter = av.video.reformatter.VideoReformatter()

    def __call__(self, frame: Any) -> Array:
        pixels: Array = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return pixels
