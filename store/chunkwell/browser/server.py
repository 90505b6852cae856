"""Starts and stops the server."""

import asyncio
import atexit
import html
import logging
import os
import secrets
import socket
import sys
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from chunkwell.errors import UsageError
from chunkwell.read.views import Handle, view_of
from chunkwell.util.arguments import whole_number
from chunkwell.util.threads import Latch
from chunkwell_encoders.forks import delaying_forks

if TYPE_CHECKING:
    from aiohttp import web

_log = logging.getLogger("chunkwell")
_STOP_SECONDS, _POLL_SECONDS = 5, 0.5


class Browser:
    """The running server that `Dataset.browse` gives. Leaving a `with` block closes it.

    Attributes:
        url: the page's address. Anyone on this machine who has it can read the dataset.
    """

    url: str

    def __init__(self, dataset: Handle, port: int, opens_page: bool) -> None:
        with delaying_forks:  # These need the `browse` extra, and naming this class does not.
            from chunkwell.browser.calls import Calls
            from chunkwell.browser.jobs import Jobs
            from chunkwell.browser.routes import application

        self._calls, self._jobs, self._process = Calls(view_of(dataset)), Jobs(), os.getpid()
        self._dataset = dataset
        listener, token = _listen(port), secrets.token_urlsafe(24)
        port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/?token={token}"
        app = application(self._calls, self._jobs, token, port)
        self._loop, self._was_waited_for = asyncio.new_event_loop(), False
        self._thread = threading.Thread(
            None, self._serve, "chunkwell-browse", (app, listener), daemon=True
        )
        self._closing, self._ended = asyncio.Event(), Latch()
        self._files = ExitStack()
        self._thread.start()
        atexit.register(self._close_at_exit)
        print(f"Browsing at {self.url}", flush=True)
        if opens_page:  # On a thread, since `webbrowser.open` waits for some browsers to exit.
            page = self._redirecting_page()
            threading.Thread(None, webbrowser.open, "open-page", [page], daemon=True).start()

    def _redirecting_page(self) -> str:
        """Returns the address of a file that leads to `url`, and that only this user can read.

        The address goes on a browser's command line, which every user of the machine can see.
        """
        descriptor, path = tempfile.mkstemp(".html", "chunkwell-browse-")
        self._files.callback(Path(path).unlink, missing_ok=True)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(
                f'<!DOCTYPE html><meta http-equiv="refresh" content="0;url={self.url}">'
                f'<title>Chunkwell</title><a href="{self.url}">Browse the dataset</a>'
            )
        return Path(path).as_uri()

    def _serve(self, app: "web.Application", listener: socket.socket) -> None:
        from aiohttp import web

        async def serve() -> None:
            runner = web.AppRunner(
                app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
            )
            await runner.setup()
            await web.SockSite(runner, listener).start()
            await self._closing.wait()
            await runner.cleanup()

        try:
            self._loop.run_until_complete(serve())
        finally:
            self._jobs.stop(_STOP_SECONDS)
            self._loop.close()
            listener.close()
            self._ended.set()

    @property
    def marked(self) -> list[int]:
        """The numbers of the rows that are marked in the page, sorted. They remain after `close`.

        They number the rows that the browsed handle or view has now, so `ds.select(browser.marked)`
        has those rows even after deletes. Marks made on another version or a saved view count too,
        and any whose rows the handle lacks are logged as a warning.
        """
        return self._calls.marking.rows_in(view_of(self._dataset).table)

    def wait(self) -> None:
        """Blocks until Ctrl-C, or until another thread calls `close`."""
        self._was_waited_for = True
        with suppress(KeyboardInterrupt):
            while not self._ended.wait(_POLL_SECONDS):  # Polls: a latch wakes only one waiter.
                pass

    def close(self) -> None:
        """Stops the server. Calling it again does nothing."""
        if os.getpid() != self._process:
            return
        atexit.unregister(self._close_at_exit)
        self._files.close()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(2 * _STOP_SECONDS)

    def _close_at_exit(self) -> None:
        is_script = not (hasattr(sys, "ps1") or self._was_waited_for)
        if is_script and os.getpid() == self._process:
            _log.warning("the page's server ends with this program; to keep it, call wait() on it")
        self.close()

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Browser {'at ' + self.url if self._thread.is_alive() else '(closed)'}>"

    def _repr_html_(self) -> str:
        name = html.escape(self._calls.sources.name)
        plain = "tex2jax_ignore mathjax_ignore"  # So that dollar signs make no formula.
        return f'<a class="{plain}" href="{self.url}" target="_blank">Browse {name}</a>'


def _listen(port: int) -> socket.socket:
    if (port := whole_number("port", port)) > 65535:
        raise UsageError(f"a port is at most 65535, found {port}")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; "
            "leave the port out to get a free one"
        ) from None


def marks_as_python(browser: Browser) -> str:
    marks = browser._calls.marking
    return "\n".join(map(marks.as_python, marks.sources()))
