import pytest

import chunkwell as cw
from support import chunk_files, encoded, flip, noise, numbered, write


def test_an_update_rewrites_one_chunk_of_one_column_without_re_encoding(new_path):
    photos = [encoded(noise(9, 9, 3, seed=seed), "jpeg") for seed in range(8)]
    schema = {"image": cw.Image(), "y": cw.Label(["a", "b"])}
    ds = write(path := new_path(), schema, {"image": photos, "y": ["a"] * 8}, chunk_size=2000)
    for values in {"y": "b"}, {"image": photos[0]}:
        before = set((path / "chunks").iterdir())
        with ds.writer() as writer:
            writer.update(3, values)
        (added,) = set((path / "chunks").iterdir()) - before
        assert added in chunk_files(ds, *values)
    assert [ds["image"].raw(row) for row in range(8)] == [*photos[:3], photos[0], *photos[4:]]
    assert ds["y"][:].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_row_numbers_stay_those_of_the_version_opened(new_path):
    ds = numbered(path := new_path(), 6)
    with ds.writer(commit_every=1) as writer:
        writer.delete(0)
        writer.delete([1, -1])
        assert len(list((path / "chunks").iterdir())) == 1
        writer.update(3, {"id": 30})
        writer.update(3, {"id": 33})
        with pytest.raises(IndexError):
            writer.delete(6)
    assert ds["id"][:].tolist() == [2, 33, 4]


def test_damage_is_named_by_row_number_after_deletes(new_path):
    ds = write(new_path(), {"x": cw.Tensor("uint8", (200,))}, {"x": noise(9, 200)})
    with ds.writer() as writer:
        writer.delete([0, 2])
    flip(chunk_files(ds, "x")[0], 1000)
    for read in lambda: ds[:], ds.verify:
        with pytest.raises(cw.CorruptionError, match="column 'x', row 3"):
            read()


def race(ds, slow_change, fast_change):
    with ds.writer() as slow:
        slow_change(slow)
        with ds.writer() as fast:
            fast_change(fast)


def test_edits_to_other_rows_of_one_chunk_merge(new_path):
    ds = numbered(new_path(), 5)
    race(ds, lambda w: w.update(1, {"id": 10}), lambda w: (w.update(2, {"id": 20}), w.delete(0)))
    race(ds, lambda w: w.delete([2]), lambda w: (w.delete([2]), w.append({"id": 5})))
    race(ds, lambda w: w.append({"id": 6}), lambda _: ds.rename_column("id", "n"))
    assert ds["n"][:].tolist() == [10, 20, 4, 5, 6]
    assert cw.copy(ds, new_path())["n"][:].tolist() == [10, 20, 4, 5, 6]


@pytest.mark.parametrize(
    ("slow", "fast", "cause"),
    [
        (lambda w: w.update(1, {"id": 7}), lambda w: w.update(1, {"id": 8}), "column 'id', row 1"),
        (
            lambda w: w.update(1, {"id": 7}),
            lambda w: w.delete(1),
            "row 1, updated here, was deleted",
        ),
        (lambda w: w.delete(1), lambda w: w.update(1, {"id": 8}), "column 'id', row 1"),
    ],
)
def test_edits_that_collide_say_what_did(new_path, slow, fast, cause):
    ds = numbered(new_path(), 3)
    with pytest.raises(cw.ConflictError, match=cause):
        race(ds, slow, fast)
    assert ds.refresh().version == 2


def test_edits_never_land_on_renumbered_rows(new_path):
    ds = numbered(new_path(), 4)
    with pytest.raises(cw.ConflictError, match="renumbered"):
        race(ds, lambda w: w.delete(2), lambda w: (w.delete(0), w.commit(), ds.compact()))
    assert ds.refresh()["id"][:].tolist() == [1, 2, 3]


def test_a_collision_is_seen_after_the_writer_has_committed_something_else(new_path):
    ds = numbered(new_path(), 4)
    with pytest.raises(cw.ConflictError, match="row 3"), ds.writer(commit_every=1) as slow:
        with ds.writer() as fast:
            fast.update(3, {"id": 100})
        for row in 0, 0, 3:
            slow.update(row, {"id": 7 + ds.version})
    assert ds.refresh()["id"][:].tolist() == [10, 1, 2, 100]


@pytest.mark.parametrize("change", [lambda w: w.update(0, {"id": 9}), lambda w: w.delete(0)])
@pytest.mark.parametrize("has_diverged", [False, True])
def test_a_writer_that_stays_open_never_overwrites_anothers_update(new_path, has_diverged, change):
    ds = numbered(new_path(), 3)
    with pytest.raises(cw.ConflictError, match="row 0"), ds.writer(commit_every=1) as staying:
        with ds.writer() as other:
            other.extend({"id": [3] * has_diverged})
        staying.update(0, {"id": 10})
        with ds.writer() as other:
            other.update(0, {"id": 100})
        staying.update(1, {"id": 11})
        staying.update(1, {"id": 12})  # Its own update is no collision.
        change(staying)
    assert ds.refresh()["id"][:3].tolist() == [100, 12, 2]
