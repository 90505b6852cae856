import json
import re
import socket

import pytest

import chunkwell as cw
from browsing import Client
from support import numbered


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with numbered(tmp_path_factory.mktemp("routes") / "ds", 5).browse(open=False) as browser:
        yield Client(browser)


def every_route(client, token):
    selection = client.select()
    yield f"/?token={token}", None
    yield f"/{token}/static/main.js", None
    yield f"/{token}/file/{selection}/0/0", None
    yield f"/{token}/call/select", "{}"


def test_no_route_answers_without_the_token(client):
    for token in "", "x", client.token[:-1], client.token + "x", client.token.swapcase(), "%C3%A9":
        for path, body in every_route(client, token):
            reply = client.fetch(path, body)
            assert reply.status == 403 and client.token.encode() not in reply.body, path
    for path in "/", "/static/main.js", "/call/select", "/favicon.ico":
        assert client.fetch(path).status == 403
    statuses = [client.fetch(*route).status for route in every_route(client, client.token)]
    assert statuses == [200, 200, 400, 200]  # The column holds no file.


def test_no_route_answers_to_another_host(client):
    port = client.port
    for host in "example.test", f"example.test:{port}", f"127.0.0.1:{port + 1}", "127.0.0.1", "":
        for path, body in every_route(client, client.token):
            assert client.fetch(path, body, Host=host).status == 403, (host, path)
    assert client.fetch(f"/?token={client.token}", Host=f"LocalHost:{port}").status == 200


def test_it_listens_on_loopback_only(client):
    with socket.socket() as probe:  # Binding would fail if the server had every address.
        probe.bind(("127.0.0.2", client.port))
    with socket.socket() as probe, pytest.raises(OSError, match="in use"):
        probe.bind(("127.0.0.1", client.port))


def test_it_serves_no_file_by_path(client):
    for name in (
        "../routes.py",
        "..%2Froutes.py",
        "%2Fetc%2Fpasswd",
        "/etc/passwd",
        "",
        "index.html",
    ):
        assert client.fetch(f"/{client.token}/static/{name}").status == 404, name
    for name in "answer", "selection", "__init__", "sample":
        assert client.fetch(f"/{client.token}/call/{name}", "{}").status == 404


def test_a_query_reads_no_file(client, tmp_path):
    (tmp_path / "numbers.csv").write_text("n\n1\n")
    query = f"id IN (SELECT n FROM read_csv('{tmp_path}/numbers.csv'))"
    assert "disabled" in client.call("select", 422, query=query)["error"]


def test_the_page_loads_only_its_own_files(client):
    page = client.fetch(f"/?token={client.token}")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert page.headers["Referrer-Policy"] == "no-referrer" and "Set-Cookie" not in page.headers
    paths, seen = re.findall(r'(?:src|href)="([^"]*)"', page.body.decode()), set()
    for path in paths:
        if path not in seen:
            seen.add(path)
            text = (reply := client.fetch(path)).body.decode()
            assert reply.status == 200 and path.startswith(f"/{client.token}/static/")
            assert not re.search(r"innerHTML|insertAdjacentHTML|https?://(?!www\.w3\.org)", text)
            paths += [f"/{client.token}/static/{n}" for n in re.findall(r'from "\./(.*)"', text)]
    assert f"/{client.token}/static/player.js" in seen


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("tiles", {"start": 0, "count": 10**6, "side": 64}, "count should be from 0 to 64"),
        ("tiles", {"start": -1, "count": 1, "side": 64}, "start should be"),
        ("tiles", {"start": 0, "count": 1}, "side is missing"),
        ("row", {"row": 5}, "out of range"),
        ("row", {"row": "1"}, "of type int"),
        ("frames", {"row": 0, "column": 1, "count": 1}, "column should be"),
        ("frames", {"row": 0, "column": 0, "count": 1}, "has no picture"),
        ("tree", {"row": 0, "column": 0, "start": 0}, "holds no JSON"),
        ("classes", {"column": 0}, "has no classes"),
        ("select", {"classes": dict.fromkeys(map(str, range(99)), "")}, "at most 32"),
        ("mark", {"rows": [5], "marked": True}, "rows that exist"),
        ("select", {"tag": "../versions/0.json"}, "a tag's name"),
    ],
)
def test_a_bad_request_names_its_cause(client, name, values, cause):
    assert cause in client.call(name, 400, selection=client.select(), **values)["error"]


def test_a_body_that_is_no_object_or_too_large_is_refused(client):
    for body in "[]", "{", "[" * 100_000:
        assert client.fetch(f"/{client.token}/call/select", body).status == 400
    body = json.dumps({"query": "x" * (5 << 20)})
    assert client.fetch(f"/{client.token}/call/select", body).status == 413


def test_no_answer_holds_a_buckets_credentials(bucket, browse):
    rows = [{"x": [number]} for number in range(3)]
    bucket.write({"x": cw.Json()}, rows).tag("v1")
    client, secrets = (
        browse(bucket.open()),
        [bucket.options[k] for k in ("key", "secret")],
    )
    selection = client.select(tag="v1")
    client.call("mark", selection=selection, rows=[1], marked=True)
    answers = [client.call(name, selection=selection) for name in ("select", "history", "marks")]
    bucket.proxy.fault = lambda _: 403
    answers += [client.call("row", selection=selection, row=0), client.call("history")]
    assert bucket.url in answers[-2]["columns"][0]["error"] and len(answers[-1]["problems"]) == 4
    assert not any(secret in json.dumps(answers) for secret in secrets)


def test_an_unexpected_errors_text_stays_in_the_log(client, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("password=hunter2")

    monkeypatch.setattr("chunkwell.browser.detail.row_json", fail)
    error = client.call("row", 500, selection=client.select(), row=0)["error"]
    assert "ValueError" in error and "hunter2" not in error and "hunter2" in caplog.text
