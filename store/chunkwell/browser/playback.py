"""Serves stored video and sound files to the page's players, with HTTP range requests."""

from collections.abc import Callable
from typing import NamedTuple

from aiohttp import hdrs, web

from chunkwell.browser.cache import Cache
from chunkwell.browser.jobs import Jobs
from chunkwell.browser.sources import Browsable
from chunkwell.display.rows import Row
from chunkwell.errors import UsageError
from chunkwell.read.parts import file_size, of_file_bytes
from chunkwell.read.values import fetch_values
from chunkwell.schema import traits_of
from chunkwell_encoders.media.wav import as_wav

_PIECE_BYTES, _WAV_BUDGET = 1 << 20, 256 << 20
# Content types by a file's first four bytes. Anything else is taken for MP4 or MP3.
_TYPES = {
    b"RIFF": "audio/wav",
    b"fLaC": "audio/flac",
    b"OggS": "audio/ogg",
    b"\x1aE\xdf\xa3": "video/webm",
}


class _File(NamedTuple):
    size: int
    read: Callable[[int, int], bytes]
    content_type: str


class Playback:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._wavs = jobs, Cache[bytes](_WAV_BUDGET, len)

    async def respond(
        self, request: web.Request, source: Browsable, number: int, name: str, is_decoded: bool
    ) -> web.StreamResponse:
        """Streams the file, or the requested range of it.

        With `is_decoded`, a sound is sent as WAV. The page asks for that for a window of a sound,
        or for a file that the browser cannot play.
        """
        file = await self._jobs.run(self._decoded if is_decoded else _stored, source, number, name)
        response = web.StreamResponse(headers={hdrs.ACCEPT_RANGES: "bytes"})
        wanted = range(file.size)
        if hdrs.RANGE in request.headers:
            try:
                wanted = wanted[request.http_range]
            except ValueError:
                wanted = range(0)
            if not wanted:
                raise web.HTTPRequestRangeNotSatisfiable(
                    headers={hdrs.CONTENT_RANGE: f"bytes */{file.size}"}
                )
            response.set_status(206)
            response.headers[hdrs.CONTENT_RANGE] = f"bytes {wanted[0]}-{wanted[-1]}/{file.size}"
        response.content_type, response.content_length = file.content_type, len(wanted)
        for start in wanted[::_PIECE_BYTES]:
            piece = await self._jobs.run(file.read, start, min(start + _PIECE_BYTES, wanted.stop))
            # Headers are sent after the first read, so that its failure can be an error response.
            await response.prepare(request)
            await response.write(piece)
        return response

    def _decoded(self, source: Browsable, number: int, name: str) -> _File:
        row = Row(source.view, number)

        def make() -> bytes:
            rate = row.column(name).rate(number)
            if rate is None or row.size(name) > _WAV_BUDGET:
                raise UsageError("the sound is None, or over 256 MiB when it is decoded")
            return as_wav(row.value(name), rate)

        wav = self._wavs.get_or_make((source.fingerprint, number, name), make)
        return _File(len(wav), lambda start, stop: wav[start:stop], "audio/wav")


def _stored(source: Browsable, number: int, name: str) -> _File:
    row, traits = Row(source.view, number), traits_of(source.view.schema[name])
    plan = row.plan(name)
    if not traits.codec.is_indexed or plan.excerpts is not None or row.shape(name) is None:
        raise UsageError(f"column {name!r} has no video or sound file in row {number}")

    def read(start: int, stop: int) -> bytes:
        piece: bytes = fetch_values(of_file_bytes(plan, start, stop))[0]
        return piece

    start = read(0, 8)
    usual = "video/mp4" if traits.spatial or start[4:] == b"ftyp" else "audio/mpeg"
    return _File(file_size(plan), read, _TYPES.get(start[:4], usual))
