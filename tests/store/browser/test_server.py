import os
import pty
import queue
import signal
import sys
from pathlib import Path
from urllib.request import url2pathname

import pytest

import chunkwell as cw
from browsing import Client
from servers import free_port
from support import finish, numbered, our_threads, run_script, start_script


def test_it_prints_and_opens_its_url_and_leaves_nothing_behind(tmp_path, capsys, monkeypatch):
    ds, opened, before = numbered(tmp_path / "<b>", 3), queue.Queue(), our_threads()
    monkeypatch.setattr("webbrowser.open", opened.put)
    with ds.browse() as browser, ds.browse(open=False) as other:
        address, client = opened.get(timeout=30), Client(browser)
        file = Path(url2pathname(address.removeprefix("file://")))
        assert client.token not in address and file.stat().st_mode & 0o077 == 0
        assert browser.url in file.read_text() and browser.url in capsys.readouterr().out
        assert client.rows() == [0, 1, 2] and client.token != Client(other).token
        assert "&lt;b&gt;" in browser._repr_html_() and browser.url in repr(browser)
        with pytest.raises(cw.UsageError, match=f"port {client.port}: Address already in use"):
            ds.browse(port=client.port)
    browser.close()
    browser.wait()
    assert not file.exists()
    assert opened.empty() and set(our_threads()) <= set(before)
    with ds.browse(port=client.port, open=False) as again:
        assert Client(again).port == client.port


@pytest.mark.parametrize("port", [-1, 65536, "80", True])
def test_a_bad_port_is_named(tmp_path, port):
    with pytest.raises(cw.UsageError, match="port"):
        numbered(tmp_path / "ds", 1).browse(port=port)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(ImportError, match=r"chunkwell\[browse\]"):
        numbered(tmp_path / "ds", 1).browse()


@pytest.mark.parametrize(
    "timing",
    [
        "",
        "Browser.wait = lambda _: time.sleep(60)",
        "Browser.__exit__ = lambda *_: signal.raise_signal(signal.SIGINT)",
    ],
    ids=["while it waits", "before it waits", "again while it stops"],
)
def test_the_command_serves_until_ctrl_c_and_then_prints_the_marks(tmp_path, timing):
    numbered(tmp_path / "ds", 9).select([8, 7, 6]).save("last")
    port = free_port()
    code = f"""
        import signal, time
        from chunkwell.browser.server import Browser
        from chunkwell.cli.main import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        {timing}
        main()
    """
    process = start_script(
        tmp_path, code, "browse", "ds", "--view", "last", "--no-open", "--port", port
    )
    try:
        client = Client(None, process.stdout.readline().split()[-1])
        assert client.port == port and "Ctrl-C" in process.stderr.readline()
        client.call("mark", selection=client.select(), rows=[0, 2], marked=True)
    finally:
        process.send_signal(signal.SIGINT)
        output = finish(process)
    exec(output, names := {})
    assert names["marked"].indices.tolist() == [8, 6]


@pytest.mark.parametrize("end", ["SIGTERM", "SIGHUP", "closed terminal"])
def test_marks_outlive_the_command_however_it_is_ended(tmp_path, end):
    numbered(tmp_path / "ds", 9)
    code = """
        import signal
        from chunkwell.cli.main import main
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        main()
    """
    (home := tmp_path / "home").mkdir()
    reader, writer = pty.openpty() if end == "closed terminal" else os.pipe()
    arguments = "browse", "ds", "--no-open"
    with (
        start_script(tmp_path, code, *arguments, env={"HOME": str(home)}, stdout=writer) as process,
        open(reader) as output,
    ):
        os.close(writer)
        try:
            client = Client(None, output.readline().split()[-1])
            assert "Ctrl-C" in process.stderr.readline()
            client.call("mark", selection=client.select(), rows=[0, 2], marked=True)
            if end == "closed terminal":
                output.close()
        finally:
            process.send_signal(signal.SIGTERM if end == "SIGTERM" else signal.SIGHUP)
        process.wait(60)
        saved = [file.read_text() for file in home.iterdir()]
        found = [*saved, *([] if output.closed else [output.read()])]
    assert len(found) == 1 + (end == "SIGHUP") and bool(saved) == (end != "SIGTERM")
    for code in found:
        exec(code, names := {})
        assert names["marked"].indices.tolist() == [0, 2]


def test_a_script_exits_in_the_middle_of_a_query_and_says_why_the_page_is_gone(tmp_path):
    numbered(tmp_path / "ds", 3)
    code = """
        import json, logging, os, sys, threading, time
        import chunkwell as cw
        from browsing import Client

        logging.basicConfig(stream=sys.stdout)
        client = Client(cw.open("ds").browse(open=False))
        if not (child := os.fork()):
            sys.exit(0)  # It must not stop its parent's server.
        os.waitpid(child, 0)
        assert client.rows() == [0, 1, 2]
        query = "id < (SELECT max(hash(n)) FROM range(1000000000000000) AS numbers(n))"
        connection = client.send(f"/{client.token}/call/select", json.dumps({"query": query}))
        while "chunkwell-query" not in [thread.name for thread in threading.enumerate()]:
            time.sleep(0.01)
    """
    assert run_script(tmp_path, code, timeout=60).count("call wait()") == 1
