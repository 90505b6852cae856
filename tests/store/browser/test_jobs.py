import json
import threading
import time

import numpy as np

import chunkwell as cw
from chunkwell.browser import overview
from support import numbered, our_threads, until, write


def jobs():
    return [thread for thread in our_threads() if thread.name.endswith("browse-job")]


def test_rows_that_the_page_gave_up_are_not_drawn(tmp_path, browse, monkeypatch):
    rows = [{"image": np.zeros((4, 4), np.uint8)}] * 80
    client = browse(write(tmp_path / "ds", {"image": cw.Image()}, rows))
    selection, drawn, go_on, draw = client.select(), [], threading.Event(), overview.scenes_of

    def held_up(row, *rest):
        drawn.append(row.number)
        go_on.wait(30)
        return draw(row, *rest)

    monkeypatch.setattr(overview, "scenes_of", held_up)
    connections = []
    for start in range(0, 80, 8):
        values = {"selection": selection, "start": start, "count": 8, "side": 64}
        connections.append(client.send(f"/{client.token}/call/tiles", json.dumps(values)))
        until(lambda: len(drawn) == min(len(connections), 8))
    for connection in connections:
        connection.close()
    running = client.browser._jobs._running
    until(lambda: all(stopped.is_set for stopped in list(running.values())))
    assert client.fetch(f"/?token={client.token}").status == 200
    go_on.set()
    until(lambda: not running)
    assert drawn == list(range(0, 64, 8))  # Eight got no further than a row, and two never began.
    assert [tile["row"] for tile in client.tiles(selection, 70)] == list(range(70, 80))


def test_an_endless_query_ends_with_its_request(tmp_path, browse):
    client = browse(numbered(tmp_path / "ds", 5))
    query = "id < (SELECT max(hash(n)) FROM range(1000000000000000) AS numbers(n))"
    connection = client.send(f"/{client.token}/call/select", json.dumps({"query": query}))
    until(lambda: any(thread.name.endswith("query") for thread in our_threads()))
    assert client.rows(query="id > 2") == [3, 4]
    connection.close()
    until(lambda: not jobs())


def test_a_stalled_request_to_a_bucket_ends_with_the_pages(bucket, browse):
    bucket.write({"x": cw.Json()}, [{"x": 1}])
    client = browse(bucket.open(request_timeout=600))
    body = json.dumps({"selection": client.select(), "start": 0, "count": 1})
    bucket.proxy.fault = lambda _: "stall"
    with bucket.requests() as made:
        connection = client.send(f"/{client.token}/call/lines", body)
        until(lambda: made)
    connection.close()
    until(lambda: not jobs())


def test_no_job_outlives_its_server(tmp_path, browse, monkeypatch):
    class SlowToExit(threading.Thread):
        def run(self):
            super().run()
            time.sleep(0.3 if self.name.endswith("browse-job") else 0)

    client = browse(numbered(tmp_path / "ds", 5))
    monkeypatch.setattr(threading, "Thread", SlowToExit)
    client.select()
    client.browser.close()
    assert not jobs()
