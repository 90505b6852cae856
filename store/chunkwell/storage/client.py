"""Calls an fsspec file system, with timeouts and bounded retries, from any thread or process."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from chunkwell.errors import AccessDeniedError, MissingExtraError, UnreachableError
from chunkwell.storage import failures
from chunkwell.storage.base import is_optional
from chunkwell.storage.file_systems import FAMILIES, IN_FLIGHT, Connection, connect, protocol_of
from chunkwell.storage.progress import Attempt, ignore_task_error
from chunkwell.storage.secrets import public_url, scrub
from chunkwell.util.arguments import install_advice
from chunkwell.util.haste import current_haste
from chunkwell.util.threads import Latch, check_cancelled

_Result = TypeVar("_Result")
# A request is retried until it has wasted this many timeouts, or this long under `best_effort`.
_PATIENCE_IN_TIMEOUTS = 2.5
_OPTIONAL_RETRY_SECONDS = 1.0
# The limit on attempts where waiting seldom helps: a short read, or a server that never answered.
_FEW_ATTEMPTS = 6
_jitter = random.SystemRandom()


class Request(NamedTuple):
    """A call of a file system's `method` on one key."""

    method: str
    key: str
    arguments: Mapping[str, Any]
    size: int = 0
    """The expected bytes to transfer. It extends the timeout where sockets cannot be watched."""
    complete: Callable[[Any], bool] | None = None
    """A test of the result. If it returns False, the request is retried."""
    content: tuple[bytes, ...] = ()
    """The data to write, passed by position because file systems name it differently."""


@dataclass
class _Failures:
    """The failed attempts of one request."""

    count: int = 0
    seconds: float = 0.0
    """Time spent backing off or stalled. Time during which bytes moved does not count."""


class Client:
    def __init__(
        self, url: str, options: Mapping[str, Any], timeout: float, attempts: int | None
    ) -> None:
        self.name, self.protocol = public_url(url).rstrip("/"), protocol_of(url)
        self.family = FAMILIES.get(self.protocol)
        self.has_answered = False
        self.advice = ""
        """Text that ends the details of each error."""
        self._url, self._options, self._timeout, self._attempts = url, options, timeout, attempts
        self._opened: tuple[int, Connection, str] | None = None

    def open(self) -> tuple[Connection, str]:
        """Returns this process's connection, made on first use, and the dataset's path in it."""
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                self._opened = os.getpid(), *connect(self._url, self._options)
                return self._opened[1:]
            except ImportError as error:
                advice = install_advice(self.family) if self.family else str(error)
                raise MissingExtraError(f"{self.name} needs another package: {advice}") from None
            except Exception as error:
                failure = self._translate_error(error, "")
            raise failure
        return self._opened[1:]

    def call(self, method: str, key: str, size: int = 0, **arguments: Any) -> Any:
        return self.call_all([Request(method, key, arguments, size)])[0]

    def call_all(self, requests: Sequence[Request]) -> list[Any]:
        """Runs requests concurrently. Raises the first failure that retrying does not cure."""
        if not requests:
            return []
        if haste := current_haste.get():
            for request in requests:
                haste.check(_join(self.name, request.key))
        connection, root = self.open()
        file_system = connection.file_system
        if not file_system.async_impl:
            return [self._call_blocking(file_system, root, request) for request in requests]
        try:
            return _wait_for(self._call_concurrently(connection, root, requests), file_system.loop)
        except AccessDeniedError:
            if self.family != "s3" or is_optional.get() or (haste and haste.was_denied):
                raise
        with suppress(Exception):  # A new session picks up credentials that have been renewed.
            _wait_for(file_system.set_session(refresh=True), file_system.loop)
        try:
            return _wait_for(self._call_concurrently(connection, root, requests), file_system.loop)
        except AccessDeniedError:
            if haste:
                haste.was_denied = True
            raise

    async def _call_concurrently(
        self, connection: Connection, root: str, requests: Sequence[Request]
    ) -> list[Any]:
        results: list[Any] = [None] * len(requests)
        waiting = enumerate(requests)

        async def work() -> None:
            for place, request in waiting:
                results[place] = await self._call_async(connection, root, request)

        tasks = [asyncio.ensure_future(work()) for _ in requests[:IN_FLIGHT]]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return results

    async def _call_async(self, connection: Connection, root: str, request: Request) -> Any:
        method = getattr(connection.file_system, f"_{request.method}")
        if "start" in request.arguments:
            # `read_range` is the presigned shortcut that `file_systems` may attach for S3.
            method = vars(connection.file_system).get("read_range", method)
        failed = _Failures()
        while True:
            attempt = Attempt(connection.link, request.size)
            try:
                call = method(_join(root, request.key), *request.content, **request.arguments)
                outcome = await attempt.run(call, self._timeout)
            except Exception as error:
                outcome = self._translate_error(error, request.key)
            if (pause := self._retry_delay(request, outcome, failed, attempt.moved_at)) is None:
                return outcome
            await asyncio.sleep(pause)

    def _call_blocking(self, file_system: Any, root: str, request: Request) -> Any:
        call = _call_hub if self.protocol == "hf" else _call
        failed = _Failures()
        while True:
            check_cancelled()
            started = time.monotonic()
            try:
                outcome = call(file_system, _join(root, request.key), request)
            except Exception as error:
                outcome = self._translate_error(error, request.key)
            if (pause := self._retry_delay(request, outcome, failed, started)) is None:
                return outcome
            time.sleep(pause)

    def _retry_delay(
        self, request: Request, outcome: Any, failed: _Failures, idle_since: float
    ) -> float | None:
        """Returns the seconds to wait before a retry, or None if `outcome` is the final result.

        Raises `outcome` if it is an error that will not be retried.
        """
        is_error = isinstance(outcome, Exception)
        is_unreachable = isinstance(outcome, UnreachableError)
        is_short = not is_error and request.complete is not None and not request.complete(outcome)
        self.has_answered |= not is_unreachable
        if is_short or is_unreachable:
            failed.count += 1
            failed.seconds += time.monotonic() - idle_since
            retry_budget = _PATIENCE_IN_TIMEOUTS * self._timeout
            if is_optional.get():
                retry_budget = min(retry_budget, _OPTIONAL_RETRY_SECONDS)
            if haste := current_haste.get():
                retry_budget = min(retry_budget, haste.retry_seconds)
            max_attempts = self._attempts or (
                _FEW_ATTEMPTS if is_short or not self.has_answered else None
            )
            if failed.seconds < retry_budget and failed.count != max_attempts:
                backoff = min(0.05 * 2 ** min(failed.count, 7), 5)
                pause = _jitter.uniform(0.5, 1) * backoff
                failed.seconds += pause
                return pause
            if haste and is_unreachable:
                haste.give_up(_join(self.name, request.key), outcome, failed.seconds)
        if is_error:
            # Raised outside any `except`, so that the original error and its secrets are not
            # chained.
            raise outcome
        return None

    def _translate_error(self, error: Exception, key: str) -> Any:
        """Returns the Chunkwell error for a library's, or b"" for a range past the end of file."""
        status = failures.status_of(error)
        self.has_answered |= status is not None
        detail = scrub(f"{type(error).__name__}: {error}", self._url, self._options).rstrip(": ")
        return (
            b"" if status == 416 else failures.explain(error, self.name, key, detail + self.advice)
        )


def _wait_for(coroutine: Coroutine[Any, Any, _Result], loop: asyncio.AbstractEventLoop) -> _Result:
    """Runs a coroutine on the loop's thread, and waits for its result.

    It avoids `run_coroutine_threadsafe`, whose Future can be left locked by Ctrl-C. That would
    block the loop.
    """
    finished, tasks = Latch(), list[asyncio.Task[_Result]]()

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(ignore_task_error)
        tasks[0].add_done_callback(lambda _: finished.set())

    try:
        loop.call_soon_threadsafe(start)
        while not finished.wait(0.1):
            check_cancelled()
    except BaseException:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        raise
    return tasks[0].result()


def _call(file_system: Any, path: str, request: Request) -> Any:
    return getattr(file_system, request.method)(path, *request.content, **request.arguments)


def _call_hub(file_system: Any, path: str, request: Request) -> Any:
    """`_call` for hf://, which reads 5 MiB ahead by default and always caches listings."""
    if request.method == "cat_file":
        request = request._replace(arguments={**request.arguments, "cache_type": "none"})
        with suppress(FileNotFoundError):  # The file may be newer than the listing.
            return _call(file_system, path, request)
    file_system.invalidate_cache(path)
    return _call(file_system, path, request)


def _join(root: str, key: str) -> str:
    return f"{root}/{key}" if root else key
