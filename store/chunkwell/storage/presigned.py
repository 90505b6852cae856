"""Reads S3 byte ranges through presigned URLs, for a fraction of botocore's CPU per request."""

import asyncio
import atexit
import os
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

_URL_SECONDS, _MAX_CACHED_URLS = 600, 16_384
# Any other option (a proxy, a certificate, a customer key) may change how requests must be sent.
_PLAIN_OPTIONS = {"key", "secret", "token", "profile", "anon", "endpoint_url", "region_name"}
_PLAIN_OPTIONS |= {"client_kwargs", "aws_access_key_id", "aws_secret_access_key"}


def supports(options: Mapping[str, Any]) -> bool:
    """Whether a file system with these options can be read through presigned URLs."""
    given = {*options, *options.get("client_kwargs", ())}
    return given <= _PLAIN_OPTIONS


class PresignedReads:
    """Range reads on an s3fs file system's event loop. A read that fails falls back to s3fs."""

    def __init__(self, file_system: Any) -> None:
        self._file_system = file_system
        self._session: aiohttp.ClientSession | None = None
        self._urls: dict[str, URL] = {}
        self._signed_at = time.monotonic()
        self._ca_bundle = os.environ.get("AWS_CA_BUNDLE")
        self._paused_until = self._next_pause = 0.0

    async def read(self, path: str, start: int, end: int) -> Any:
        refused_batch = None
        if time.monotonic() >= self._paused_until:
            with suppress(Exception):
                url, headers = await self._url(path), {"Range": f"bytes={start}-{end - 1}"}
                batch = self._urls
                async with self._open().get(url, headers=headers, allow_redirects=False) as reply:
                    if reply.status == 206:
                        self._next_pause = 0
                        return await reply.read()
                    # 429 and above may be temporary.
                    refused_batch = batch if reply.status < 429 else None
        self._urls.pop(path, None)
        data = await self._file_system._cat_file(path, start=start, end=end)
        if refused_batch is self._urls:
            # The store refused a URL and accepted s3fs. The token that signed this batch of URLs
            # may have expired, so they are signed again, after a pause that grows with each try.
            self._urls, self._paused_until = {}, time.monotonic() + self._next_pause
            self._next_pause = min(max(2 * self._next_pause, 1), _URL_SECONDS)
        return data

    async def _url(self, path: str) -> URL:
        if (
            len(self._urls) > _MAX_CACHED_URLS
            or time.monotonic() > self._signed_at + _URL_SECONDS / 2
        ):
            self._urls, self._signed_at = {}, time.monotonic()
        if (url := self._urls.get(path)) is None:
            signed = await self._file_system._url(path, expires=_URL_SECONDS)
            url = self._urls[path] = URL(signed, encoded=True)
        return url

    def _open(self) -> aiohttp.ClientSession:
        if self._session is None:
            # The certificates that botocore would trust.
            trusted = self._ca_bundle and ssl.create_default_context(cafile=self._ca_bundle)
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=trusted or True),
                auto_decompress=False,
                read_bufsize=1 << 20,
                timeout=aiohttp.ClientTimeout(None),  # The caller sets deadlines.
                trust_env=any(name.lower().endswith("_proxy") for name in os.environ),
            )
            atexit.register(self._close, self._session, os.getpid())
        return self._session

    def _close(self, session: aiohttp.ClientSession, owner: int) -> None:
        if owner == os.getpid():
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(session.close(), self._file_system.loop).result(2)
