import pickle

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.curation import merging
from support import SCHEMA, assert_same, chunk_files, label_names, make_row, noise, numbered, write

NUMBER = cw.Tensor("int64", ())


def edit(ds, *changes):
    with ds.writer() as writer:
        for change in changes:
            writer.update(*change) if isinstance(change, tuple) else change(writer)


@pytest.fixture
def pair(new_path):
    schema = {"id": NUMBER, "x": NUMBER, "label": cw.Label(["a"])}
    rows = [{"id": n, "x": n, "label": "a"} for n in range(8)]
    ds = write(new_path(), schema, rows, chunk_size=16, attrs={"k": 0})
    return ds, ds.branch("mine")


def test_every_kind_is_merged_exactly(new_path, rows):
    ds = write(new_path(), SCHEMA, rows[:20], chunk_size=700)
    mine = ds.branch("mine")
    edit(mine, (3, make_row(50)), lambda w: (w.delete(5), w.extend(rows[20:30])))
    edit(ds, (4, make_row(51)), lambda w: (w.delete([0, 5]), w.extend(rows[30:35])))
    mine.compact(), ds.compact(), ds.gc(grace=0)
    ds.merge_branch("mine")
    order = [1, 2, 50, 51, *range(6, 20), *range(30, 35), *range(20, 30)]
    assert_same(list(ds), [rows[n] for n in order])
    version = ds.version
    ds.merge_branch("mine"), mine.merge_branch("main")
    assert ds.version == version and not ds.diff("mine")
    ds.delete_branch("mine"), ds.gc(grace=0), ds.verify()


def test_tiles_are_shared_and_compared_by_value(new_path):
    ds = write(new_path(), {"x": cw.Tensor("uint8", tile=(2, 2))}, [{"x": noise(4, 4)}] * 2)
    mine, other = ds.branch("mine"), {"x": noise(4, 4, seed=1)}
    edit(mine, (0, other), (1, other))
    edit(ds, (0, other))
    assert mine.diff("main").updated.tolist() == [1]
    ds.merge_branch("mine"), ds.delete_branch("mine"), ds.gc(grace=0), ds.verify()
    assert_same(list(ds), [other] * 2)


def test_whole_chunks_are_shared(pair):
    ds, mine = pair
    mine.add_column("y", NUMBER, values=np.arange(8))
    edit(mine, lambda w: w.extend([{"id": 8, "x": 8, "label": 0, "y": 8}] * 4))
    ds.merge_branch("mine")
    assert all(chunk_files(ds, name) == chunk_files(mine, name) for name in mine.columns)


def test_classes_that_each_side_added_keep_their_names(new_path):
    schema = {"one": cw.Label(["a"]), "many": cw.Labels({7: "a"}, nullable=True)}
    ds = write(new_path(), schema, [{"one": "a", "many": ["a"]}] * 3)
    for row, side, names in (1, ds.branch("mine"), ["b", "c"]), (0, ds, ["c", "d"]):
        with side.writer() as writer:
            writer.add_labels("one", names), writer.add_labels("many", names)
            writer.update(row, {"one": names[0], "many": names})
            writer.update(2, {"one": "c", "many": ["c"]})
            writer.append({"one": names[1]})
    ds.merge_branch("mine")
    assert label_names(ds, "one") == ["c", "b", "c", "d", "c"]
    named = [
        ids if ids is None else "".join(map(ds.schema["many"].names.get, ids)) for ids in ds["many"]
    ]
    assert named == ["cd", "bc", "c", None, None]


def test_columns_and_attrs_are_merged(pair):
    ds, mine = pair
    mine.rename_column("id", "key")
    mine.drop_column("x")
    mine.add_column("y", cw.Text(nullable=True), values=list("abcdefgh"))
    edit(mine, lambda w: w.attrs.update(theirs=1), lambda w: w.attrs.pop("k"))
    edit(
        ds,
        (0, {"id": 100}),
        lambda w: (w.append({"id": 8, "x": 8, "label": 0}), w.attrs.update(ours=1)),
    )
    ds.merge_branch("mine", "both")
    assert ds.columns == ["key", "label", "y"] and ds.attrs == {"ours": 1, "theirs": 1}
    assert ds["y"][:] == [*"abcdefgh", None] and ds[0]["key"] == 100
    assert ds.history()[-1].message == "both"


CONFLICTS = {
    "column 'x': both changed row 2 of 'main' (row 3 of 'mine')": (
        lambda ds: edit(ds, (3, {"x": -1}), (4, {"x": -4}), lambda w: w.delete(0)),
        lambda ds: edit(ds, (3, {"x": -2}), (4, {"x": -4})),
    ),
    "'mine' changed, and 'main' deleted, row 1 of 'mine'": (
        lambda ds: edit(ds, lambda w: w.delete(1)),
        lambda ds: edit(ds, (1, {"x": -1})),
    ),
    "'main' changed, and 'mine' dropped the column of, row 1": (
        lambda ds: edit(ds, (1, {"x": -1})),
        lambda ds: ds.drop_column("x"),
    ),
    "no value for the rows that 'main' appended (8)": (
        lambda ds: edit(ds, lambda w: w.append(ds[0])),
        lambda ds: ds.add_column("y", NUMBER, values=range(8)),
    ),
    "'main' wrote, and 'mine' replaced the column of, row 8": (
        lambda ds: edit(ds, lambda w: w.append(ds[0])),
        lambda ds: ds.add_column("x", cw.Text(nullable=True), str, replace=True),
    ),
    "column 'y': both changed row 7": (
        lambda ds: ds.add_column("y", NUMBER, values=[*range(7), 0]),
        lambda ds: ds.add_column("y", NUMBER, values=range(8)),
    ),
    "different column named 'y'": (
        lambda ds: ds.rename_column("x", "y"),
        lambda ds: ds.add_column("y", cw.Text(), str),
    ),
    "renamed to both": (
        lambda ds: ds.rename_column("x", "y"),
        lambda ds: ds.rename_column("x", "z"),
    ),
    "both changed attrs['k']": (
        lambda ds: edit(ds, lambda w: w.attrs.update(k=1)),
        lambda ds: edit(ds, lambda w: w.attrs.update(k=True)),
    ),
}


@pytest.mark.parametrize("said", CONFLICTS)
def test_a_conflict_is_named_and_changes_nothing(pair, tmp_path, said):
    for side, change in zip(pair, CONFLICTS[said], strict=True):
        change(side)
    files = {file for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(cw.ConflictError) as caught:
        pair[0].merge_branch("mine")
    assert said in str(caught.value)
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == files
    if said.startswith("column 'x'"):
        assert pickle.loads(pickle.dumps(caught.value)).conflicts == (("x", 2, 3),)
        edit(pair[1], (3, {"x": -1}))
        pair[0].merge_branch("mine")


def test_a_merge_that_was_undone_can_be_made_again(pair):
    ds, mine = pair
    edit(mine, (0, {"x": -1}))
    edit(ds, (1, {"x": -2}))
    for side, other in (ds, "mine"), (mine, "main"):
        side.tag(f"before-{other}"), side.merge_branch(other), side.gc(grace=0)
        side.restore(f"before-{other}")
    ds.merge_branch("mine")
    assert ds["x"][:2].tolist() == [-1, -2]


def test_undoing_a_branchs_first_merge_reverts_nothing_on_main(pair):
    ds, mine = pair
    start = mine.version
    edit(ds, (0, {"x": -1}))
    mine.merge_branch("main"), ds.gc(grace=0), mine.restore(start)
    edit(mine, (1, {"x": -2}))
    ds.merge_branch("mine")
    assert ds["x"][:2].tolist() == [-1, -2]


@pytest.mark.parametrize("taker", ["mine", "other"])
def test_an_undone_merge_stays_undone_where_a_branch_has_taken_it_up(pair, taker):
    ds, mine = pair
    edit(mine, (0, {"x": -1}))
    before, other = ds.version, ds.branch("other")
    ds.merge_branch("mine")
    (mine if taker == "mine" else other).merge_branch("main")
    ds.restore(before), ds.merge_branch("other"), mine.merge_branch("main")
    assert (ds[0]["x"], mine[0]["x"]) == (0, -1)
    ds.merge_branch("mine")
    assert ds[0]["x"] == -1


def test_after_crossed_merges_doubt_is_a_conflict(pair):
    ds, mine = pair
    ds.branch("column").add_column("z", cw.Tensor("int8", (), nullable=True), values=range(8))
    edit(ds.branch("row"), lambda w: w.append(ds[0]))
    for side in pair:
        side.merge_branch("column"), side.merge_branch("row")
    edit(mine, (8, {"z": 99}))
    with pytest.raises(cw.ConflictError, match="'z': both changed row 8"):
        ds.merge_branch("mine")
    edit(ds, lambda w: w.delete(8))
    with pytest.raises(cw.ConflictError, match="should keep rows"):
        ds.merge_branch("mine")


def test_a_column_that_was_added_again_is_followed_through_a_rename(pair):
    ds, mine = pair
    mine.drop_column("x"), mine.add_column("x", NUMBER, values=[7] * 8), ds.merge_branch("mine")
    mine.rename_column("x", "y"), ds.merge_branch("mine")
    assert ds.columns == ["id", "y", "label"] and ds["y"][:].tolist() == [7] * 8


def test_a_column_that_an_import_widened_keeps_its_values(new_path):
    cw.create(path := new_path(), {"v": cw.Text()}).branch("blank")
    assert len(cw.ingest([{"v": "a"}], path)) == 1
    mine = cw.ingest([{"v": np.array([1, 2])}], path := new_path()).branch("mine")
    later = [np.array([3]), None, np.array([4, 5, 6])]
    ds = cw.ingest([{"v": value} for value in later], path, if_exists="append")
    edit(mine, (0, {"v": [7, 8]}))
    assert (ds.diff("mine").updated.tolist(), ds.diff("mine").changed_kinds) == ([0], ["v"])
    mine.merge_branch("main"), ds.merge_branch("mine")
    for side in ds, mine:
        assert_same(list(side["v"]), [np.array([7, 8]), *later])


def test_a_merge_lands_beside_writers_and_gc(pair, monkeypatch):
    ds, mine = pair
    edit(mine, (0, {"x": -1}), lambda w: w.append({"id": 8, "x": 8, "label": 0}))
    (waiting := ds.writer()).update(2, {"x": -3})
    races, written = [1], merging._Merge.write

    def lose_the_race(merge, lease):
        result = written(merge, lease)
        if races and races.pop():
            edit(ds, (1, {"x": -2}))
            edit(mine, (8, {"x": 88}))
            ds.gc(grace=0)
        return result

    monkeypatch.setattr(merging._Merge, "write", lose_the_race)
    ds.merge_branch("mine")
    assert ds["x"][:].tolist() == [-1, -2, *range(2, 9)]
    ds.merge_branch("mine")
    assert ds["x"][:].tolist() == [-1, -2, *range(2, 8), 88]
    waiting.abort()


def test_a_branch_is_not_merged_into_itself(new_path):
    with pytest.raises(cw.UsageError, match="itself"):
        numbered(new_path(), 1).branch("mine").merge_branch("mine")
