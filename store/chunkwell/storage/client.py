"""Calls an fsspec file system, with deadlines and bounded retries, from any thread or process."""

import asyncio
import base64
import concurrent.futures
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec

from chunkwell.errors import (
    AccessDeniedError,
    MissingExtraError,
    StorageError,
    UnreachableError,
    UsageError,
)
from chunkwell.storage.base import MissingFile, check_wanted
from chunkwell.storage.secrets import public_url, scrub
from chunkwell_encoders.forks import delaying_forks

_IN_FLIGHT = 64
_S3 = ("s3", "s3a")
_SLOWEST_BYTES_PER_SECOND = 200_000
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_EXTRAS |= dict.fromkeys(["az", "abfs", "abfss"], "azure")
_jitter = random.SystemRandom()

# Kept for good: a client takes a tenth of a second to make, and one that is collected on its own
# event loop's thread fails noisily.
_file_systems: dict[tuple[int, str], Any] = {}


class Taken(StorageError):
    """An exclusive create found the file there."""


class Request(NamedTuple):
    method: str
    key: str
    arguments: Mapping[str, Any]
    size: int = 0
    """The bytes expected to travel, which lengthen the deadline."""
    complete: Callable[[Any], bool] | None = None
    """A result that fails this is asked for again."""
    content: tuple[bytes, ...] = ()
    """Passed by position, since file systems disagree on the parameter's name."""


class Client:
    def __init__(self, url: str, options: Mapping[str, Any], timeout: float, attempts: int) -> None:
        self.name, self.protocol = public_url(url).rstrip("/"), url.partition("://")[0].lower()
        self._url, self._options, self._timeout, self._attempts = url, options, timeout, attempts
        self._opened: tuple[int, Any, str] | None = None

    def open(self) -> tuple[Any, str]:
        """This process's file system, and the dataset's root in it."""
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                self._opened = os.getpid(), *self._connect()
                return self._opened[1:]
            except ImportError as error:
                extra = _EXTRAS.get(self.protocol)
                advice = f"install Chunkwell with its [{extra}] extra" if extra else str(error)
                raise MissingExtraError(f"{self.name} needs another package: {advice}") from None
            except Exception as error:
                failure = self._explain(error, "")
            raise failure
        return self._opened[1:]

    def _connect(self) -> tuple[Any, str]:
        url, options = _with_our_defaults(self.protocol, self._url, self._options)
        # By process: a forked child cannot use its parent's, and stalls if it collects one.
        settings = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        key = os.getpid(), repr((url.split("/")[:3], options, settings))
        if key in _file_systems:
            return _file_systems[key], _file_systems[key]._strip_protocol(url).rstrip("/")
        with delaying_forks:  # It imports the protocol's package.
            file_system, root = fsspec.core.url_to_fs(url, **options)
        if self.protocol in _S3:
            with delaying_forks:
                from chunkwell.storage import presigned  # Needs aiohttp, which comes with s3fs.

            file_system.retries = 1
            if presigned.suits(self._options):
                file_system.read_range = presigned.PresignedReads(file_system).read
        if file_system.async_impl and "::" not in url:
            file_system = _file_systems.setdefault(key, file_system)
        return file_system, root.rstrip("/")

    def call(self, method: str, key: str, size: int = 0, **arguments: Any) -> Any:
        return self.call_all([Request(method, key, arguments, size)])[0]

    def call_all(self, requests: Sequence[Request]) -> list[Any]:
        """Runs requests concurrently. Raises the first failure that retrying does not cure."""
        if not requests:
            return []
        try:
            return self._run(requests)
        except AccessDeniedError:
            if self.protocol not in _S3:
                raise
        with suppress(Exception):  # A new session picks up credentials that have been renewed.
            self.open()[0].connect(refresh=True)
        return self._run(requests)

    def _run(self, requests: Sequence[Request]) -> list[Any]:
        file_system, root = self.open()
        if not file_system.async_impl:
            return [self._call_directly(file_system, root, request) for request in requests]

        async def run_all() -> list[Any]:
            results: list[Any] = [None] * len(requests)
            waiting = enumerate(requests)

            async def work() -> None:
                for place, request in waiting:
                    results[place] = await self._call_async(file_system, root, request)

            tasks = [asyncio.ensure_future(work()) for _ in requests[:_IN_FLIGHT]]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
            return results

        future = asyncio.run_coroutine_threadsafe(run_all(), file_system.loop)
        try:
            while not concurrent.futures.wait([future], 0.1).done:
                check_wanted()
            return future.result()
        finally:
            future.cancel()

    async def _call_async(self, file_system: Any, root: str, request: Request) -> Any:
        method = getattr(file_system, f"_{request.method}")
        if "start" in request.arguments:
            method = vars(file_system).get("read_range", method)
        deadline = self._timeout + request.size / _SLOWEST_BYTES_PER_SECOND
        pauses = self._pauses()
        while True:
            try:
                call = method(_join(root, request.key), *request.content, **request.arguments)
                outcome = await asyncio.wait_for(call, deadline)
            except Exception as error:
                outcome = self._explain(error, request.key)
            if (pause := self._settle(request, outcome, pauses)) is None:
                return outcome
            await asyncio.sleep(pause)

    def _call_directly(self, file_system: Any, root: str, request: Request) -> Any:
        method, pauses = getattr(file_system, request.method), self._pauses()
        while True:
            check_wanted()
            try:
                outcome = method(_join(root, request.key), *request.content, **request.arguments)
            except Exception as error:
                outcome = self._explain(error, request.key)
            if (pause := self._settle(request, outcome, pauses)) is None:
                return outcome
            time.sleep(pause)

    def _pauses(self) -> Iterator[float]:
        give_up = time.monotonic() + 2.5 * self._timeout
        pauses = (min(0.1 * 2**attempt, 5) for attempt in range(self._attempts - 1))
        return (_jitter.uniform(0.5, 1) * pause for pause in pauses if time.monotonic() < give_up)

    def _settle(self, request: Request, outcome: Any, pauses: Iterator[float]) -> float | None:
        """How long to pause before another attempt, or None if the outcome is the result."""
        failed = isinstance(outcome, Exception)
        short = not failed and request.complete is not None and not request.complete(outcome)
        pause = next(pauses, None) if short or isinstance(outcome, UnreachableError) else None
        if pause is None and failed:
            raise outcome  # Outside any `except`, so no original error with secrets is chained.
        return pause

    def _explain(self, error: Exception, key: str) -> Any:
        """What an error means: one of ours, or no bytes for a range past the end of the file."""
        causes = list(_causes(error))
        status = next(filter(None, map(_status, causes)), None)
        kinds = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
        said = scrub(f"{type(error).__name__}: {error}", self._url, self._options).rstrip(": ")
        place = f"{self.name}/{key}".rstrip("/")
        if status == 416:
            return b""
        if status == 412 or isinstance(error, FileExistsError):
            return Taken(f"{place} exists")
        if status == 404 or (status is None and isinstance(error, FileNotFoundError | KeyError)):
            missing = MissingFile(f"{place} was not found ({said})")
            missing.key = key
            return missing
        if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in kinds:
            return AccessDeniedError(
                f"access to {place} was denied ({said}); check that the credentials are current "
                "and may list the bucket, or pass anon=True in storage_options for a public one"
            )
        transport = ("Timeout", "Connection", "Payload", "IncompleteRead", "ServiceRe", "Streaming")
        if status in (408, 409, 429) or (status or 0) >= 500 or any(n in kinds for n in transport):
            return UnreachableError(f"{place} cannot be reached, even after retries ({said})")
        if isinstance(error, TypeError | ValueError) and not key:
            return UsageError(f"cannot use {place} ({said})")
        return StorageError(f"a request for {place} failed ({said})")


def _join(root: str, key: str) -> str:
    return f"{root}/{key}" if root else key


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever botocore, aiohttp, gcsfs and azure keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [vars(error).get(name) for name in ("status", "status_code", "code")]
    return next((status for status in found if isinstance(status, int) and status >= 300), None)


def _with_our_defaults(
    protocol: str, url: str, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    # A cached listing hides other writers' commits, and a cached instance survives a fork.
    options = {**given, "use_listings_cache": False, "skip_instance_cache": True}
    if protocol in _S3:
        ours: dict[str, Any] = {
            "max_pool_connections": _IN_FLIGHT,
            "retries": {"total_max_attempts": 1},
        }
        ours["signature_version"] = "s3v4"
        options["config_kwargs"] = {**ours, **given.get("config_kwargs", {})}
        options.setdefault("max_concurrency", 1)  # Any more sends a HEAD before each whole read.
    elif protocol in ("http", "https"):
        # Out of the URL, which fsspec logs, and to which keys are appended.
        parts = urlsplit(url)
        if parts.query:
            options["params"] = parse_qsl(parts.query, keep_blank_values=True)
        if parts.username is not None:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            options["headers"] = {
                "Authorization": f"Basic {login.decode()}",
                **given.get("headers", {}),
            }
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    return url, options
