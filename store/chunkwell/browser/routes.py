"""The server's routes, and the middleware that checks each request's host and token."""

import secrets
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath

from aiohttp import hdrs, web

from chunkwell.browser.calls import NAMES, Arguments, Calls, SelectionEvicted
from chunkwell.browser.jobs import Jobs
from chunkwell.browser.playback import Playback
from chunkwell.browser.selections import FilterError
from chunkwell.browser.wire import message_of
from chunkwell.errors import DatasetNotFoundError, QueryError, RowError, UsageError

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_MOST_REQUEST_BYTES = 4 << 20
_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; media-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = [
    (SelectionEvicted, 410),
    (FilterError, 409),
    (QueryError, 422),
    (DatasetNotFoundError, 404),
    (UsageError, 400),
    (RowError, 400),
]


def application(calls: Calls, jobs: Jobs, token: str, port: int) -> web.Application:
    """The page is at /?token=..., and all that it loads is under /<token>/.

    There is no cookie, since a browser would send it to every other port of this machine.
    """
    hosts, playback = _hosts(port), Playback(jobs)
    static = {
        file.name: file.read_text("utf-8") for file in (files(__package__) / "static").iterdir()
    }
    page = static.pop("index.html").replace("{token}", token)

    @web.middleware
    async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
        if request.headers.get(hdrs.HOST, "").lower() not in hosts:
            raise web.HTTPForbidden(text=f"This server answers only to {' and '.join(hosts[:2])}.")
        given = request.path.split("/")[1] if request.path[1:] else request.query.get("token", "")
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPForbidden(text="Open the URL that was printed, with its token.")
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except Exception as error:
            # Once part of a file has been sent, closing the connection is the only way to fail.
            if request.writer.output_size:
                request.protocol.force_close()
                return web.Response()
            status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
            return web.json_response({"error": message_of(error)}, status=status)

    async def get_page(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html")

    async def get_static(request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in static:
            raise web.HTTPNotFound
        return web.Response(text=static[name], content_type=_TYPES.get(PurePath(name).suffix))

    async def get_file(request: web.Request) -> web.StreamResponse:
        selection, row, column = (request.match_info[key] for key in ("selection", "row", "column"))
        sample = calls.sample(
            Arguments({"selection": selection, "row": int(row), "column": int(column)})
        )
        return await playback.respond(request, *sample, "decoded" in request.query)

    async def call(request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in NAMES:
            raise web.HTTPNotFound
        try:
            arguments = Arguments(await request.json())
        except (ValueError, RecursionError):
            raise UsageError("a request is a JSON object") from None
        return web.json_response(text=await jobs.run(calls.answer, name, arguments))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[guard], client_max_size=_MOST_REQUEST_BYTES)
    app.on_response_prepare.append(add_headers)
    sample = r"{selection}/{row:[0-9]{1,19}}/{column:[0-9]{1,9}}"
    app.add_routes(
        [
            web.get("/", get_page),
            web.get(f"/{token}/static/{{name}}", get_static),
            web.get(f"/{token}/file/{sample}", get_file, allow_head=False),
            web.post(f"/{token}/call/{{name}}", call),
        ]
    )
    return app


def _hosts(port: int) -> list[str]:
    """Returns the Host headers to accept. Any other name may be a DNS rebinding attack."""
    names = "127.0.0.1", "localhost"
    return [*(f"{name}:{port}" for name in names), *(names if port == 80 else ())]
