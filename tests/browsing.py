"""Clients of the `browse` server: plain HTTP, and Chromium."""

import base64
import http.client
import io
import json
import os
import shutil
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image

CHROMIUM = os.environ.get("CHUNKWELL_CHROMIUM") or shutil.which("chromium")
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


def pixels(url):
    """Of a data URL. A mask gives its palette's indices."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


class Client:
    def __init__(self, browser, url=None):
        self.browser, self.url = browser, url or browser.url
        parts = urlsplit(self.url)
        self.port, (self.token,) = parts.port, parse_qs(parts.query)["token"]

    def send(self, path, body=None, **headers):
        """Gives the connection, whose reply has not been read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def fetch(self, path, body=None, **headers):
        connection = self.send(path, body, **headers)
        reply = connection.getresponse()
        reply.body = reply.read()
        connection.close()
        return reply

    def call(self, name, status=200, **values):
        reply = self.fetch(f"/{self.token}/call/{name}", json.dumps(values))
        assert reply.status == status, reply.body
        return json.loads(reply.body)

    def select(self, **values):
        return self.call("select", **values)["id"]

    def tiles(self, selection, start=0, count=64, side=128, **values):
        return self.call(
            "tiles", selection=selection, start=start, count=count, side=side, **values
        )

    def rows(self, **values):
        lines = self.call("lines", selection=self.select(**values), start=0, count=200)
        return [line["row"] for line in lines]
