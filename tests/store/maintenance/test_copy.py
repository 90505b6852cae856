import itertools

import pytest

import chunkwell as cw
from chunkwell.storage.locate import locate
from support import assert_same, chunk_files, flip, numbered


def test_a_copy_there_and_back_has_the_same_files(bucket, mixed, rows, new_path):
    cw.copy(mixed, bucket.url, storage_options=bucket.options)
    back = cw.copy(bucket.open(), path := new_path())
    assert_same(list(cw.open(path)), rows)
    files = [[file.read_bytes() for file in chunk_files(ds, "image")] for ds in (mixed, back)]
    assert files[0] == files[1]


def test_an_interrupted_copy_does_not_open_and_goes_on_where_it_was(bucket, new_path):
    ds, options = numbered(new_path(), 100, chunk_size=8), {**bucket.options, "max_attempts": 1}
    bucket.inject(itertools.chain([None] * 60, itertools.repeat(500)), "/chunks/", "PUT")
    with pytest.raises(cw.UnreachableError):
        cw.copy(ds, bucket.url, storage_options=options)
    with pytest.raises(cw.DatasetNotFoundError, match="unfinished"):
        bucket.open()
    bucket.inject([], "")
    stored = {file.key for file in locate(bucket.url, options).list("chunks")}
    missing = {f"chunks/{file.name}" for file in chunk_files(ds, "id")} - stored
    with bucket.requests() as made:  # With retries: the failures may have left dead connections.
        cw.copy(ds, bucket.url, storage_options=bucket.options)
    sent = {
        r.path[r.path.find("chunks/") :] for r in made if r.method == "PUT" and "/chunks/" in r.path
    }
    assert stored and missing and sent == missing
    assert bucket.open()["id"][:].tolist() == list(range(100))


def test_a_copy_keeps_its_version_number_and_takes_further_writes(new_path):
    ds = numbered(new_path(), 0)
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": range(5)})
    with cw.copy(ds, path := new_path()).writer() as writer:
        writer.append({"id": 5})
    (path / "latest").unlink()
    assert (cw.open(path).version, cw.open(path)["id"][:].tolist()) == (6, list(range(6)))
    for version in 0, 2:
        with pytest.raises(cw.DatasetNotFoundError, match="copy of a later one"):
            cw.open(path, version)


def test_damage_is_not_copied_and_nothing_is_overwritten(new_path):
    ds, other = numbered(new_path(), 5), numbered(taken := new_path(), 2)
    with pytest.raises(cw.DatasetExistsError):
        cw.copy(ds, taken)
    assert other.refresh()["id"][:].tolist() == [0, 1]
    flip(chunk_files(ds, "id")[0], 3)
    with pytest.raises(cw.CorruptionError, match="chunks/"):
        cw.copy(ds, new_path())
