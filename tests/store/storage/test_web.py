"""Datasets on plain web servers, and on a server that speaks as the Hugging Face Hub does."""

import json
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import chunkwell as cw
from support import noise, numbered, run_script, write


class Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        if any(part in self.path for part in self.server.forbidden):
            return super().send_error(403)
        return super().do_GET()

    def log_message(self, *_):
        pass


class DeniesWhatIsMissing(Files):
    """As CloudFront does, and S3 for those who may not list the bucket."""

    def send_error(self, *_):
        super().send_error(403)

    def list_directory(self, _):
        self.send_error(403)


@contextmanager
def serving(handler, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        server.forbidden, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def append(path, number):
    with cw.open(path).writer() as writer:
        writer.append({"id": number})


def test_a_server_that_answers_403_for_a_missing_file(tmp_path):
    numbered(path := tmp_path / "ds", 2).tag("first")
    with serving(DeniesWhatIsMissing, tmp_path) as server:
        ds = cw.open(url := f"{server.url}/ds")
        append(path, 2)
        (path / "latest").unlink()
        assert ds.refresh()["id"][:].tolist() == cw.open(url)["id"][:].tolist() == [0, 1, 2]
        assert cw.open(url, "first")["id"][:].tolist() == [0, 1]
        with pytest.warns(UserWarning, match="tags are left out"):
            assert [version.rows for version in ds.history()] == [0, 2, 3]
        for absent in 7, "second":
            with pytest.raises(cw.DatasetNotFoundError):
                cw.open(url, absent)
        with pytest.raises(cw.AccessDeniedError, match="say this of a missing file"):
            cw.open(f"{server.url}/nothing")


@pytest.mark.parametrize(("handler", "forbidden"), [(Files, "/2.json"), (DeniesWhatIsMissing, "/")])
def test_a_real_refusal_never_passes_for_the_end_of_the_history(tmp_path, handler, forbidden):
    numbered(path := tmp_path / "ds", 2)
    with serving(handler, tmp_path) as server:
        ds = cw.open(f"{server.url}/ds")
        append(path, 2)
        (path / "latest").unlink()
        server.forbidden.append(forbidden)
        with pytest.raises(cw.AccessDeniedError):
            ds.refresh()


class Hub(Files):
    """One repository, datasets/team/data, whose files are those of the folder."""

    def do_GET(self):
        path, root = unquote(urlsplit(self.path).path), Path(self.directory)
        if found := re.fullmatch(r"/datasets/team/data/resolve/main/(.*)", path):
            data = (root / found[1]).read_bytes()
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                data = data[int(span[1]) : int(span[2]) + 1]
            self.server.sent += len(data)
            return self.reply(206 if span else 200, data)
        if found := re.fullmatch(r"/api/datasets/team/data/tree/main/?(.*)", path):
            if not (root / found[1]).is_dir():
                return self.reply(404, b"{}", {"X-Error-Code": "EntryNotFound"})
            return self.reply(
                200, json.dumps(list(map(self.entry, (root / found[1]).iterdir()))).encode()
            )
        return self.reply(200, b'{"id": "team/data"}')

    def entry(self, file):
        kind, path = "file" if file.is_file() else "directory", file.relative_to(self.directory)
        return {"type": kind, "path": str(path), "size": file.stat().st_size, "oid": "0"}

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


def test_the_hub_shows_later_commits_and_sends_only_what_is_read(tmp_path):
    write(tmp_path / "repo/ds", {"x": cw.Tensor("uint8", (5000,))}, {"x": noise(1000, 5000)})
    code = """
        import chunkwell as cw
        from support import assert_same, noise
        ds, local = cw.open("hf://datasets/team/data/ds"), cw.open("repo/ds")
        assert_same(ds["x"][7], noise(1000, 5000)[7])
        for name in "one", "two":
            with local.writer() as writer:
                writer.append({"x": noise(5000, seed=len(local))})
            local.tag(name)
            assert ds.refresh().version == local.version and ds.history()[-1].tags == (name,)
            assert_same(ds[-1], local[-1])
    """
    with serving(Hub, tmp_path / "repo") as server:
        server.sent = 0
        env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": ""}
        run_script(tmp_path, code, env=env | {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"})
    assert 15_000 < server.sent < 100_000  # Of 5 MB in the first chunk.
