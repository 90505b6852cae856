import os
import random
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from chunkwell.importers.files import File
from support import assert_same, encoded, imported, label_names, lay_out, noise, numbered, tar_of


def photos(*names):
    return {name: encoded(noise(4, 4, seed=sum(name.encode()))) for name in names}


@pytest.fixture
def source(tmp_path):
    return lay_out(tmp_path / "in", photos("ant/1.png", "cat/1.png", "cat/3.png"))


@pytest.fixture
def reads(monkeypatch):
    """The paths of the source files that are opened."""
    opened, real = [], File.open
    monkeypatch.setattr(File, "open", lambda file: opened.append(file.path) or real(file))
    return opened


def test_append_reads_only_new_files_and_keeps_class_numbers(source, new_path, reads):
    cw.ingest(source, path := new_path())
    lay_out(source, photos("bee/1.png", "cat/2.png"))
    with pytest.raises(cw.DatasetExistsError, match=r"2 new inputs .*append.*replace"):
        cw.ingest(source, path)
    reads.clear()
    ds, said = imported(source, path, if_exists="append")
    assert sorted(reads) == ["bee/1.png", "cat/2.png"]
    assert "Of 5 inputs, 2 imported, 3 imported before" in said
    assert ds["path"][3:] == ["bee/1.png", "cat/2.png"] and ds["label"][:].tolist() == [
        0,
        1,
        1,
        2,
        1,
    ]
    assert [ds["image"].raw(n) for n in range(5)] == list(photos(*ds["path"]).values())
    for if_exists in "append", "resume":
        assert cw.ingest(source, path, if_exists=if_exists).version == ds.version


@pytest.mark.parametrize("if_exists", ["resume", "append"])
def test_a_changed_file_is_refused_even_with_its_size_and_time_kept(tmp_path, new_path, if_exists):
    file = lay_out(tmp_path, {"in/a.bmp": encoded(noise(4, 4), "bmp")}) / "in/a.bmp"
    before, facts = cw.ingest(file.parent, path := new_path()), file.stat()
    file.write_bytes(encoded(noise(4, 4, seed=1), "bmp"))
    os.utime(file, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    with pytest.raises(cw.DatasetExistsError, match=r"changed \(a\.bmp\).*replace"):
        cw.ingest(file.parent, path, if_exists=if_exists)
    assert cw.open(path).version == before.version
    assert_same(
        cw.ingest(file.parent, path, if_exists="replace")["image"][:], [noise(4, 4, seed=1)]
    )
    assert_same(cw.open(path, before.version)["image"][:], [noise(4, 4)])


def test_a_source_that_was_copied_or_packed_is_the_same_source(source, tmp_path, new_path):
    version = cw.ingest(source, path := new_path()).version
    moved = shutil.copytree(source, tmp_path / "moved")
    for same in moved, shutil.make_archive(tmp_path / "a", "zip", source):
        assert cw.ingest(same, path).version == version
    lay_out(moved, {"cat/3.png": encoded(noise(2, 2))})
    with pytest.raises(cw.DatasetExistsError, match=r"cat/3\.png"):
        cw.ingest(moved, path, if_exists="append")


def test_another_folder_with_the_same_names_and_one_class_is_added(source, tmp_path, new_path):
    cw.ingest(source, path := new_path())
    other = lay_out(tmp_path / "other", {"cat/1.png": encoded(noise(2, 2))})
    ds, said = imported(other, path, if_exists="append")
    assert_same(ds[3], {"image": noise(2, 2), "label": 1, "path": "cat/1.png"})
    assert "both are kept: cat/1.png" in said
    assert [len(cw.ingest(s, path, if_exists="append")) for s in (source, other)] == [4, 4]


def test_rows_of_removed_files_stay_and_deleted_rows_do_not_come_back(source, new_path):
    ds = cw.ingest(source, path := new_path())
    with ds.writer() as writer:
        writer.delete(0)
        writer.update(1, {"label": "ant"})
    ds.compact()
    ds.gc(grace=0)
    (source / "cat/3.png").unlink()
    cw.copy(ds, copy := new_path())
    for place in path, copy:
        ds, said = imported(source, place, if_exists="append")
        assert ds["path"][:] == ["cat/1.png", "cat/3.png"] and label_names(ds) == ["ant", "cat"]
        assert "1 inputs are no longer in the source" in said


def test_gc_removes_old_ledgers_and_a_lost_one_is_made_again(source, new_path):
    cw.ingest(source, path := new_path())
    cw.ingest(lay_out(source, photos("ant/2.png")), path, if_exists="append").gc(grace=0)
    (ledger,) = (path / "imports").iterdir()
    ledger.write_bytes(b"damaged")
    ds = cw.ingest(lay_out(source, photos("ant/0.png")), path, if_exists="append")
    assert ds["path"][:] == ["ant/1.png", "cat/1.png", "cat/3.png", "ant/2.png", "ant/0.png"]


@pytest.mark.parametrize("setting", [{"mode": "RGB"}, {"exclude": "ant"}, {"kind": "frames"}])
def test_other_settings_are_another_import(source, new_path, setting):
    cw.ingest(source, path := new_path())
    with pytest.raises(cw.DatasetExistsError, match="replace"):
        cw.ingest(source, path, **setting)


def test_a_file_moved_to_another_class_does_not_keep_both_labels(source, new_path):
    cw.ingest(source, path := new_path())
    (source / "cat/3.png").rename(source / "ant/3.png")
    with pytest.raises(cw.DatasetExistsError, match="moved to another folder"):
        cw.ingest(source, path, if_exists="append")


def test_a_skipped_file_is_reported_each_time_until_it_is_mended(source, new_path):
    cw.ingest(lay_out(source, {"cat/2.png": b"?"}), path := new_path(), skip_bad=True)
    ds, said = imported(source, path)
    assert ds.version == 1 and "3 imported before, 1 skipped" in said and "cat/2.png" in said
    assert cw.ingest(lay_out(source, photos("cat/2.png")), path)["path"][-1] == "cat/2.png"
    assert cw.ingest(source, path).version == 2


def test_a_failed_replacement_changes_nothing(source, new_path):
    numbered(path := new_path(), 2)
    with pytest.raises(cw.InputError, match="unchanged"):
        cw.ingest(lay_out(source, {"cat/9.png": b"?"}), path, if_exists="replace")
    assert cw.open(path)["id"][:].tolist() == [0, 1]
    ds = cw.ingest(source, path, if_exists="replace", skip_bad=True)
    assert (ds.version, label_names(ds)) == (2, ["ant", "cat", "cat"])


def test_an_interrupted_append_never_starts_over(source, new_path):
    cw.ingest(source, path := new_path())
    lay_out(source, photos("dog/1.png", "eel/1.png") | {"dog/2.png": b"?"})
    with pytest.raises(cw.InputError):
        cw.ingest(source, path, if_exists="append")
    ds = cw.ingest(lay_out(source, photos("dog/2.png", "fox/1.png")), path)
    assert label_names(ds) == ["ant", "cat", "cat", "dog", "dog", "eel", "fox"]


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), max_size=3), st.randoms())
def test_lines_put_anywhere_in_a_table_are_added_once(tmp_path_factory, additions, rng):
    root, lines = tmp_path_factory.mktemp("table"), []
    for added in additions:
        for value in added:
            lines.insert(rng.randint(0, len(lines)), value)
        lay_out(root, {"a.csv": "n\n" + "\n".join(map(str, lines))})
        ds = cw.ingest(root / "a.csv", root / "ds", if_exists="append")
        assert sorted(ds["n"][:].tolist()) == sorted(lines)


def test_tables_of_one_name_may_share_rows_but_an_edited_one_is_refused(tmp_path, new_path):
    lay_out(tmp_path, {"1/a.csv": "n,w\n1,x\n2,y", "2/a.csv": "n,w\n2,y\n,7"})
    path = new_path()
    for day in "1212":
        ds = cw.ingest(tmp_path / day, path, if_exists="append")
    assert (ds["n"][:], ds["w"][:]) == ([1, 2, 2, None], ["x", "y", "y", "7"])
    for text, if_exists in (
        ("n,w\n1,x\n2,z", "append"),
        ("n,w\n1,x", "append"),
        ("n,w\n2,y\n1,x", "resume"),
    ):
        with pytest.raises(cw.DatasetExistsError):
            cw.ingest(lay_out(tmp_path, {"1/a.csv": text}) / "1", path, if_exists=if_exists)


def test_append_widens_shapes_but_changes_no_dtype_and_no_declared_column(tmp_path, new_path):
    (root := tmp_path / "in").mkdir()
    np.save(root / "1.npy", first := np.ones((2, 3), "f4"))
    loose, strict = new_path(), new_path()
    cw.ingest(root, loose)
    cw.ingest(root, strict, schema={"array": cw.Tensor("float32", (2, 3))})
    np.save(root / "2.npy", second := np.zeros((5, 3), "f4"))
    assert_same(cw.ingest(root, loose, if_exists="append")["array"][:], [first, second])
    with pytest.raises(cw.InputError, match="expected shape"):
        cw.ingest(root, strict, if_exists="append")
    np.save(root / "3.npy", np.full((2, 3), 0.1))
    with pytest.raises(cw.DatasetExistsError, match=r"float32.*float64"):
        cw.ingest(root, loose, if_exists="append")


@pytest.mark.parametrize("given", [list, iter])
@pytest.mark.parametrize("if_exists", ["resume", "append"])
def test_python_sources_grow_but_do_not_change(new_path, given, if_exists):
    def run(items, fn=lambda n: {"x": n} if n != 1 else None):
        return cw.ingest(given(items), path, fn, if_exists=if_exists)["x"][:].tolist()

    path = new_path()
    assert run(range(4)) == run(range(4)) == [0, 2, 3] and run(range(6)) == [0, 2, 3, 4, 5]
    changes = [
        lambda n: {"x": n + 100},
        lambda n: {"x": n},
        lambda n: {"x": n % 5} if n != 1 else None,
    ]
    for arguments in [*((range(6), fn) for fn in changes), (range(3),), ([0, 1, 2, 9, 4, 5],)]:
        with pytest.raises(cw.DatasetExistsError):
            run(*arguments)
    if if_exists == "append":
        assert run([5, 5, 7]) == run([5, 5, 7]) == [0, 2, 3, 4, 5, 5, 5, 7]


def test_a_random_function_resumes_until_its_code_changes(new_path):
    def row(n):
        return {"n": n, "noise": random.random()}

    cw.ingest(range(3), path := new_path(), row)
    ds, said = imported(range(5), path, row)
    assert ds["n"][:].tolist() == list(range(5)) and "not compared" in said
    with pytest.raises(cw.DatasetExistsError):
        cw.ingest(range(5), path, lambda n: {"n": -n, "noise": random.random()})
    assert cw.ingest([7, 8], path, row, if_exists="append")["n"][4:].tolist() == [4, 7, 8]


def test_a_python_source_is_known_by_its_values_or_by_most_of_its_rows(new_path):
    def pairs(*numbers):
        return [(torch.full((2,), n), "word") for n in numbers]

    cw.ingest(pairs(1, 2, 3), path := new_path(), lambda pair: {"x": pair[0]})
    for source, factor in (pairs(1, 2, 3), 5), (pairs(9, 2, 3), 1):
        with pytest.raises(cw.DatasetExistsError, match="changed"):
            cw.ingest(source, path, lambda pair, k=factor: {"x": k * pair[0]}, if_exists="append")
    for source in pairs(4, 5), pairs(1, 2, 3, 4, 5, 6):
        ds = cw.ingest(source, path, lambda pair: {"x": pair[0]}, if_exists="append")
    assert ds["x"][:][:, 0].tolist() == [1, 2, 3, 4, 5, 6]


def test_files_reached_through_other_folders_are_not_added_twice(source, tmp_path, new_path):
    version = cw.ingest(
        shutil.make_archive(tmp_path / "a", "zip", tmp_path, "in"), path := new_path()
    ).version
    assert cw.ingest(source, path, if_exists="append").version == version
    shards = {f"all/day/{n}.tar": tar_of([(f"{n}.txt", b"?")]) for n in range(2)}
    cw.ingest(lay_out(tmp_path, shards) / "all/day/1.tar", path := new_path())
    assert cw.ingest(tmp_path / "all", path, if_exists="append")["__key__"][:] == ["1", "0"]


def test_an_import_that_failed_at_once_settles_nothing(source, new_path):
    with pytest.raises(cw.InputError):
        cw.ingest(lay_out(source, {"_junk/0.png": b"?"}), path := new_path())
    shutil.rmtree(source / "_junk")
    assert cw.ingest(source, path).schema["label"].names == ["ant", "cat"]


def test_a_mended_shard_resumes_and_excuses_no_later_fault(tmp_path, new_path):
    first, second = (tar_of([(f"{key}.txt", b"?") for key in keys]) for keys in ("abc", "d"))
    root = lay_out(tmp_path / "in", {"0.tar": first[:600], "1.tar": second})
    cw.ingest(root, path := new_path(), skip_bad=True)
    assert cw.ingest(lay_out(root, {"0.tar": first}), path)["__key__"][:] == list("dabc")
    with pytest.raises(cw.InputError, match=r"0\.tar: e"):
        lay_out(root, {"0.tar": first + tar_of([("e.txt", b"\xff")])})
        cw.ingest(root, path, if_exists="append")


def test_an_append_to_another_sources_unfinished_import_keeps_its_class_numbers(new_path):
    def shapes(name):
        return {"0.png": encoded(noise(2, 2)), "0.txt": "0 .5 .5 1 1", "classes.txt": name}

    with pytest.raises(cw.InputError):
        cw.ingest(lay_out(new_path(), shapes("ant") | {"1.png": b"?"}), path := new_path())
    with pytest.raises(cw.DatasetExistsError, match="another source"):
        cw.ingest(other := lay_out(new_path(), shapes("bee")), path)
    ds = cw.ingest(other, path, if_exists="append")
    assert [ds.schema["labels"].names[labels[0]] for labels in ds["labels"]] == ["ant", "bee"]


def test_tiled_values_are_compared_without_being_written(new_path):
    rows, schema = [{"x": noise(9, 9)}], {"x": cw.Tensor("uint8", tile=(4, 4))}
    cw.ingest(rows, path := new_path(), schema=schema)
    files = sorted(path.rglob("*"))
    assert cw.ingest(rows, path, schema=schema).version == 1 and sorted(path.rglob("*")) == files
    with pytest.raises(cw.DatasetExistsError):
        cw.ingest([{"x": noise(9, 9, seed=1)}], path, schema=schema)


def test_a_dataset_made_by_hand_takes_an_append_and_can_be_overwritten(new_path):
    numbered(path := new_path(), 2).tag("two")
    assert cw.ingest([{"id": 7}], path, if_exists="append")["id"][:].tolist() == [0, 1, 7]
    stale = cw.open(path).writer()
    ds = cw.create(path, {"word": cw.Text()}, attrs={"a": 1}, overwrite=True)
    assert (ds.version, len(ds), ds.schema, ds.attrs) == (3, 0, {"word": cw.Text()}, {"a": 1})
    with pytest.raises(cw.ConflictError), stale:
        stale.append({"id": 8})
    assert cw.ingest([{"word": "a"}], path)[:] == {"word": ["a"]}
    assert cw.open(path, "two")["id"][:].tolist() == [0, 1]
    assert cw.create(new_path(), ds.schema, overwrite=True).version == 0
    with pytest.raises(cw.UsageError, match="if_exists"):
        cw.ingest([], path, if_exists="overwrite")


def test_from_a_bucket_into_a_bucket(bucket, reads):
    import s3fs

    store, options = s3fs.S3FileSystem(**bucket.options), bucket.options

    def run(files):
        store.pipe({f"{bucket.url}-in/{name}": data for name, data in files.items()})
        arguments = {"if_exists": "append", "storage_options": options, "source_options": options}
        return cw.ingest(f"{bucket.url}-in", bucket.url, **arguments)

    run(photos("1.png", "3.png"))
    assert run(photos("2.png"))["path"][:] == ["1.png", "3.png", "2.png"]
    assert sorted(reads) == ["1.png", "2.png", "3.png"]
    with pytest.raises(cw.DatasetExistsError, match=r"3\.png"):
        run({"3.png": encoded(noise(2, 2))})
