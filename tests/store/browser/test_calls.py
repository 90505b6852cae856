import json
import logging

import numpy as np
import pytest

import chunkwell as cw
from browsing import pixels
from chunkwell.browser import marks, overview, selections
from support import chunk_files, events, files_under, flip, noise, numbered, write

SCHEMA = {
    "image": cw.Image(),
    "pets": cw.Labels({3: "cat", 9: "dog", 11: "emu"}, nullable=True),
    "split": cw.Label(["train", "test"]),
}
PETS = [[3], [9, 9, 3], [], None, [9], [9, 3]]


def pets(path, **options):
    rows = [
        {"image": noise(20, 30, 3, seed=n), "pets": found, "split": n % 2}
        for n, found in enumerate(PETS)
    ]
    return write(path, SCHEMA, rows, **options)


def shown(client, selection):
    return [(tile["row"], pixels(tile["scene"]["picture"])) for tile in client.tiles(selection)]


def assert_shows(client, selection, view, rows):
    found = shown(client, selection)
    assert [row for row, _ in found] == rows
    assert all((picture == view["image"][row]).all() for row, picture in found)


def test_tiles_are_the_rows_of_a_query_in_its_order(tmp_path, browse):
    client = browse(ds := pets(tmp_path / "ds"))
    assert_shows(client, client.select(), ds, [0, 1, 2, 3, 4, 5])
    assert_shows(client, client.select(query="'dog' IN pets ORDER BY _row DESC"), ds, [5, 4, 1])
    (tile,) = client.tiles(client.select(), 1, 1, captions=[2, 1])
    assert tile["captions"] == [
        {"text": "test", "colour": 1},
        {"text": "dog x2, cat", "colour": None},
    ]


def test_a_view_is_numbered_as_python_indexes_it(tmp_path, browse):
    view = pets(tmp_path / "ds").select([4, 1, 0], ["image", "split"])
    client = browse(view)
    assert_shows(client, selection := client.select(query="split = 'train'"), view, [0, 2])
    opened = client.call("row", selection=selection, position=1)
    assert (opened["row"], opened["index"], len(opened["columns"])) == (2, 0, 2)
    assert client.call("row", selection=selection, row=1)["position"] is None


def test_a_class_count_is_what_choosing_the_class_gives(tmp_path, browse):
    client = browse(pets(tmp_path / "ds"))

    def counts(column, **values):
        found = client.call("classes", selection=client.select(**values), column=column)
        return [(name, rows, every) for name, _, rows, every in found["classes"]]

    assert counts(1) == [("cat", 3, 3), ("dog", 3, 4), ("emu", 0, 0)]
    both = {"pets": "dog", "split": "test"}
    assert counts(1, classes=both) == [("cat", 2, 2), ("dog", 2, 3), ("emu", 0, 0)]
    assert counts(2, classes=both) == [("test", 2, 2), ("train", 1, 1)]
    assert client.rows(classes=both) == [1, 5]
    assert client.rows(classes={"pets": "cat"}, query="ORDER BY _row DESC LIMIT 5") == [5, 1]
    assert "no class 'yak'" in client.call("select", 409, classes={"pets": "yak"})["error"]


def test_a_mistake_and_an_unknown_class_are_explained(tmp_path, browse):
    client = browse(pets(tmp_path / "ds"))
    error = client.call("select", 422, query="spilt = 1")["error"]
    assert '"spilt" not found' in error and '"split": string' in error
    error = client.call("select", 422, query="split = 'tset'")["error"]
    assert "no class 'tset'; the nearest is 'test'" in error


def test_each_version_tag_branch_and_saved_view_shows_its_own_rows(tmp_path, browse):
    ds = pets(tmp_path / "ds")
    ds.tag("first")
    ds.select([5, 2]).save("two")
    with (branch := ds.refresh().branch("mine")).writer() as writer:
        writer.update(0, {"image": noise(9, 9, 3)})
    with ds.writer() as writer:
        writer.delete([0])
    client, first = browse(ds), cw.open(tmp_path / "ds", "first")
    for choice, expected in [
        ({}, ds),
        ({"version": 1}, first),
        ({"tag": "first"}, first),
        ({"branch": "mine"}, branch),
        ({"branch": "mine", "version": 1}, first),
        ({"view": "two"}, ds.view("two")),
    ]:
        assert_shows(client, client.select(**choice), expected, list(range(len(expected))))
    listing = client.call("history", branch="mine")
    assert [listing[key] for key in ("branches", "tags", "views")] == [
        ["main", "mine"],
        ["first"],
        ["two"],
    ]
    assert [(one["version"], one["rows"]) for one in listing["versions"]] == [
        (3, 6),
        (2, 6),
        (1, 6),
        (0, 0),
    ]
    assert "no saved view 'gone'" in client.call("select", 404, view="gone")["error"]


def test_joined_datasets_are_browsed_without_a_history(tmp_path, browse):
    joined = cw.concat([pets(tmp_path / "a").select([3]), pets(tmp_path / "b").select([1])])
    client = browse(joined)
    assert_shows(client, client.select(), joined, [0, 1])
    assert "several datasets" in client.call("select", 400, version=1)["error"]
    client.call("mark", selection=(selection := client.select()), rows=[0, 1], marked=True)
    assert "indices" not in client.call("marks", selection=selection)["python"]


def test_a_query_that_comes_back_as_other_rows_can_be_told(tmp_path, browse):
    ds = numbered(tmp_path / "ds", 100)
    for query, is_same in ("id > 5", True), ("ORDER BY random()", False):
        first, second = (browse(ds).call("select", query=query) for _ in range(2))
        assert first["id"] == second["id"] and (first["digest"] == second["digest"]) == is_same


@pytest.mark.parametrize("shape", [None, (9, 9)])
def test_a_tensor_has_a_grid_though_its_first_rows_are_none(tmp_path, browse, shape):
    schema = {"x": cw.Tensor("uint8", shape, nullable=True), "num_boxes": cw.Tensor("int8", ())}
    ds = write(
        tmp_path / "ds", schema, {"x": [None] * 20 + [noise(9, 9)] * 20, "num_boxes": [0] * 40}
    )
    source = browse(ds).call("select")["source"]
    assert (source["pictures"], source["layers"]) == (["x"], [])


def test_marks_belong_to_the_rows_that_they_were_made_on(tmp_path, browse, caplog):
    ds = pets(tmp_path / "it's")
    ds.select([5, 2]).save("two")
    with ds.writer() as writer:
        writer.delete([0])
    before, client = files_under(tmp_path), browse(ds)
    backwards = client.select(query="ORDER BY _row DESC")
    client.call("mark", selection=backwards, start=0, stop=3, marked=True)
    assert client.call("mark", selection=backwards, rows=[3], marked=False)["rows"] == [2, 4]
    assert client.browser.marked == [2, 4] and not caplog.text
    assert client.rows(only_marked=True, query="ORDER BY _row DESC") == [4, 2]
    assert client.call("select", version=ds.version)["marked"]["rows"] == [2, 4]

    for choice, indices in ({"version": 1}, [0]), ({"view": "two"}, [5]):
        client.call("mark", selection=(selection := client.select(**choice)), rows=[0], marked=True)
        exec(client.call("marks", selection=selection)["python"], names := {})
        assert (names["marked"].version, names["marked"].indices.tolist()) == (1, indices)
    with caplog.at_level(logging.WARNING):
        assert client.browser.marked == [2, 4]
    assert "Marked in main, version 1" in caplog.text and "view two" not in caplog.text
    assert files_under(tmp_path) == before


def test_marks_stay_on_their_rows_while_rows_and_names_change(tmp_path, browse):
    ds = numbered(tmp_path / "ds", 10)
    ds.select([8, 6]).save("some"), ds.tag("then"), ds.branch("side")
    client, code = browse(ds), {}
    choices = {"": 3, "view": 1, "tag": 4, "branch": 7}
    for key, name in {"": "", "view": "some", "tag": "then", "branch": "side"}.items():
        selection = client.select(**{key: name} if key else {})
        client.call("mark", selection=selection, rows=[choices[key]], marked=True)
        code[key] = client.call("marks", selection=selection)["python"]
    with ds.writer() as writer:
        writer.delete([0, 1])
    ds.compact(), ds.untag("then"), ds.delete_branch("side")
    ds.select([0, 1]).save("some", replace=True), ds.tag("then"), ds.branch("side")
    assert ds["id"][client.browser.marked].tolist() == [3, 4, 6, 7]
    for key, values in {"": [3], "view": [6], "tag": [4], "branch": [3, 7]}.items():
        exec(code[key], names := {})
        assert names["marked"]["id"][:].tolist() == values
    with ds.writer() as writer:
        writer.delete(client.browser.marked[:1]), writer.commit()
        assert ds["id"][client.browser.marked].tolist() == [4, 6, 7]
        (
            writer.delete(client.browser.marked[:1]),
            writer.update(client.browser.marked[1], {"id": 60}),
        )
    assert ds["id"][:].tolist() == [2, 5, 60, 7, 8, 9]


def test_the_code_for_marks_covers_joined_datasets_and_windows(tmp_path, browse):
    parts = [numbered(tmp_path / name, 3) for name in "ab"]
    takes = write(tmp_path / "c", {"e": cw.Events((34, 34, 2))}, [{"e": events(99)}] * 2)
    windows, found = takes.windows("e", "100ms"), []
    for view in cw.concat(parts), windows:
        selection = (client := browse(view)).select()
        client.call("mark", selection=selection, rows=[2, 3], marked=True)
        exec(client.call("marks", selection=selection)["python"], names := {})
        assert client.browser.marked == [2, 3]
        found.append(names["marked"].ids.tolist())
    assert found == [[parts[0].ids[2], parts[1].ids[0]], [takes.ids[1]]]
    spans = windows.select([2, 3], ["_id", "window_start", "window_end"])[:].values()
    assert names["windows"] == list(zip(*spans, strict=True))


def test_marks_past_the_limit_are_refused_whole(tmp_path, browse):
    client = browse(numbered(tmp_path / "ds", marks.MOST_MARKS + 1))
    selection = client.select()
    client.call("mark", selection=selection, rows=[0], marked=True)
    found = client.call(
        "mark", 400, selection=selection, start=1, stop=marks.MOST_MARKS + 1, marked=True
    )
    assert "at most 100,000" in found["error"] and client.browser.marked == [0]


@pytest.mark.parametrize("place", ["sample", "footer"])
def test_damage_stays_in_its_own_tiles_and_cells(tmp_path, browse, place):
    flip(
        chunk_files(pets(tmp_path / "ds", chunk_size=1000), "image")[2],
        500 if place == "sample" else -20,
    )
    client = browse(cw.open(tmp_path / "ds"))
    tiles = client.tiles(selection := client.select())
    assert [tile["row"] for tile in tiles if "scene" in tile] == [0, 1, 3, 4, 5]
    assert "'image'" in tiles[2]["error"] and "row 2" in tiles[2]["error"]
    assert client.call("row", selection=selection, row=2)["columns"][2]["text"] == "train"
    assert (
        client.call("lines", selection=selection, start=2, count=1)[0]["cells"][2]["text"]
        == "train"
    )


def test_a_bucket_gives_a_page_in_a_few_requests_and_keeps_damage_to_its_row(bucket, browse):
    pictures = [noise(100, 100, 3, seed=number) for number in range(40)]
    ds = bucket.write({"image": cw.Image()}, {"image": pictures})
    client = browse(bucket.open())
    selection = client.select()
    with bucket.requests() as made:
        tiles = client.tiles(selection, 8, 8)
    assert len(made) <= 3 and sum(request.size for request in made) < 12 * pictures[0].size
    assert all((pixels(t["scene"]["picture"]) == pictures[t["row"]]).all() for t in tiles)

    ((_, entry),) = ds._table.trees.walk(ds._table.manifest.columns["image"].table)
    (data := bytearray(ds._storage.read(entry.key)))[45_000] ^= 1
    ds._storage.replace(entry.key, bytes(data))
    assert [tile["row"] for tile in client.tiles(selection, 0, 8) if "error" in tile] == [1]


def test_opening_reads_no_more_of_many_rows_than_of_a_few(bucket, browse):
    ds, costs = (
        cw.create(
            bucket.url,
            {"id": cw.Tensor("int64", (40,))},
            chunk_size="256KiB",
            storage_options=bucket.options,
        ),
        [],
    )
    for count in 1000, 199_000:
        with ds.writer() as writer:
            writer.extend({"id": np.zeros((count, 40), int)})
        client = browse(bucket.open())
        with bucket.requests() as made:
            client.call("lines", selection=client.select(), start=0, count=50)
        costs.append((len(made), sum(request.size for request in made)))
    # A longer table of chunks has more levels, of a request each.
    assert costs[1][0] <= costs[0][0] + 2 and costs[1][1] < 2 * costs[0][1] + 50_000, costs


def test_caches_keep_to_their_budgets_and_change_no_answer(tmp_path, browse, monkeypatch):
    monkeypatch.setattr(overview, "_TILES_BUDGET", 7000)
    monkeypatch.setattr(selections, "_BUDGET", 3 * selections._LEAST_BYTES)
    client = browse(ds := pets(tmp_path / "ds"))
    first = client.select(query="_row > 0")
    for _ in range(2):
        assert_shows(client, first, ds, [1, 2, 3, 4, 5])
    assert 0 < sum(map(len, client.browser._calls._tiles._cache._values.values())) <= 7000
    for number in range(1, 4):
        assert client.rows(query=f"_row = {number}") == [number]
    client.call("row", 410, selection=first, row=0)
    assert client.select(query="_row > 0") == first


def test_frames_of_events_hold_each_event_once_whatever_their_times(tmp_path, browse):
    recording = events(50, duration=10_000)
    recording["t"] += 2**55  # Past what the page's numbers hold.
    ds = write(tmp_path / "ds", {"events": cw.Events((34, 34, 2))}, [{"events": recording}])
    first = recording["t"][0]
    for view, start, steps in (
        (ds, first, 10),
        (ds.windows("events", 4000).select([1]), first + 4000, 4),
    ):
        client = browse(view)
        found = client.call(
            "frames", selection=client.select(), row=0, column=0, step=1000, count=16
        )
        assert found["sliders"] == [[0, "time", steps - 1]] and len(found["scenes"]) == steps
        for number, scene in enumerate(found["scenes"]):
            own = recording[(recording["t"] - start) // 1000 == number]
            lit = np.argwhere(pixels(scene["picture"])[..., :2]).tolist()
            assert set(map(tuple, lit)) == set(own[["y", "x", "p"]].tolist())


def test_every_kind_can_be_opened(mixed, browse):
    client = browse(mixed)
    selection = client.select()
    answers = [
        client.tiles(selection),
        client.call("lines", selection=selection, start=0, count=60),
    ]
    for row in range(12):
        answers.append(opened := client.call("row", selection=selection, row=row))
        assert opened["columns"][0] == {"text": str(row)}
        for column in map(mixed.columns.index, opened["pictures"]):
            sample = {"selection": selection, "row": row, "column": column}
            answers += [
                client.call("frames", count=4, **sample),
                client.call("thumbnail", side=64, **sample),
            ]
    assert '"error"' not in json.dumps(answers)


def test_ranges_and_likeness_combine_with_other_filters(browse, new_path):
    schema = {"n": cw.Tensor("int16", ()), "v": cw.Tensor("float32", (2,)), "s": cw.Text()}
    rows = [{"n": n, "v": [n and 1, n / 300], "s": ""} for n in range(300)]
    client = browse(write(new_path(), schema, rows))
    filters = {"query": "n % 2 = 1", "similar": {"column": "v", "row": 2}}
    assert client.rows(**filters, ranges={"n": ["190", "300"]}) == [191, 193, 195, 197, 199]
    selection = client.select(**filters, ranges={"n": ["0", "20"]})
    found = client.call("histogram", selection=selection, column=0)
    assert found["edges"] == list(map(str, range(0, 301, 20)))
    assert found["counts"] == [10] * 10 + [0] * 5
    client.call("histogram", 400, selection=selection, column=1)
    for ranges in {"s": ["0", "1"]}, {"n": ["a", "1"]}, {"n": ["NaN", "1"]}, {"n": ["2", "1"]}:
        client.call("select", 409, ranges=ranges)
    client.call("select", 400, ranges={"n": ["1"]})
    for column, row in ("v", 0), ("v", 300), ("s", 1):
        client.call("select", 400, similar={"column": column, "row": row})


def test_chosen_columns_stay_on_every_version_but_a_views_own_do_not(tmp_path, browse):
    ds = pets(tmp_path / "ds")
    ds.select([1], ["pets", "split"]).save("some")
    ds.drop_column("split")

    def names(client, **choice):
        return [one["name"] for one in client.call("select", **choice)["source"]["columns"]]

    client = browse(cw.open(tmp_path / "ds", 1).select(columns=["split", "image"]))
    assert names(client, version=0) == ["split", "image"]
    assert names(client, version=ds.version) == ["image"]
    assert names(client, view="some") == ["split"]
    assert names(browse(ds.view("some")), version=1) == ["image", "pets", "split"]


@pytest.mark.parametrize("damaged", ["label", "pixels"])
def test_a_damaged_label_in_a_plain_tensor_hides_no_picture(tmp_path, browse, damaged):
    schema = {"label": cw.Tensor("int64"), "pixels": cw.Tensor("uint8")}
    ds = write(tmp_path / "ds", schema, [{"label": 3, "pixels": noise(9, 9, 3)}])
    flip(chunk_files(ds, damaged)[0], -20)
    client = browse(cw.open(tmp_path / "ds"))
    (tile,) = client.tiles(client.select())
    if damaged == "pixels":
        assert "'pixels' is damaged" in tile["error"]
    else:
        assert (pixels(tile["scene"]["picture"]) == noise(9, 9, 3)).all()
        assert "'label' is damaged" in tile["scene"]["notes"][0]
