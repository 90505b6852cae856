import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read.tables import Snapshot
from support import SCHEMA, flat, numbered, run_script, write


def test_a_commit_advances_only_its_own_handle(new_path):
    ds = numbered(path := new_path(), 2)
    other, view, column, stream = cw.open(path), ds.select(), ds["id"], ds.stream()
    with ds.writer() as writer:
        writer.append({"id": 2})
    assert (len(ds), len(other), len(view), len(column), flat(stream)) == (3, 2, 2, 2, [0, 1])
    assert other.refresh()[2]["id"] == 2
    with pytest.raises(cw.ChunkwellError, match="view"):
        view.writer()


def test_repr_shows_the_schema_and_sizes(new_path):
    ds = numbered(path := new_path(), 2500)
    assert repr(ds) == (
        f"Dataset {path} (version 1): 2,500 rows, 20.2 kB\n  id  Tensor('int64', shape=())  20.2 kB"
    )


def test_the_schema_comes_back(mixed):
    assert mixed.schema == pickle.loads(pickle.dumps(SCHEMA)) == SCHEMA
    assert cw.Tensor(np.float16, [None, 2]) == cw.Tensor(">f2", (None, 2))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (dict, "maps names"),
        (lambda: {"": cw.Text()}, "not empty"),
        (lambda: {"x": cw.Json}, r"call it: Json\(\)"),
        (lambda: {"x": cw.Tensor(object)}, "found object"),
        (lambda: {"x": cw.Tensor("flot32")}, "not a NumPy dtype"),
        (lambda: {"x": cw.Tensor("int8", (-1, 3))}, "None for a ragged axis"),
        (lambda: {"x": cw.Mask("float32")}, "bool or integer"),
        (lambda: {"x": cw.Image("BGR")}, "mode"),
        (lambda: {"x": cw.Image("RGB", (8, 8))}, r"gives shape \(8, 8, 3\)"),
        (lambda: {"x": cw.Label(["a", "a"])}, "twice"),
        (lambda: {"x": cw.Label({"a", "b"})}, "index order"),
    ],
)
def test_a_bad_schema_makes_no_dataset(tmp_path, make, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        cw.create(tmp_path / "ds", make())
    assert not (tmp_path / "ds").exists()


def test_import_loads_no_heavy_package(tmp_path):
    modules = run_script(tmp_path, "import chunkwell, sys; print(*sys.modules)").split()
    assert "chunkwell.dataset" in modules
    assert not {"torch", "PIL", "numcodecs", "fsspec", "lava", "ray", "tqdm"} & set(modules)


@pytest.mark.parametrize("late", ["commit", "refresh"])
def test_a_handle_that_threads_share_never_goes_back(new_path, monkeypatch, late):
    """One thread is held just before it shows its version, while another commits a later one."""
    ds, others = numbered(path := new_path(), 1), []

    def append(handle, number):
        with handle.writer() as writer:
            writer.append({"id": number})

    def make_after_the_other(*arguments, make=Snapshot.__init__):
        if not others:
            others.append(pool.submit(append, ds, 2))
            wait(others, 0.3)
        make(*arguments)

    if late == "refresh":
        append(cw.open(path), 1)
    monkeypatch.setattr(Snapshot, "__init__", make_after_the_other)
    with ThreadPoolExecutor() as pool:
        ds.refresh() if late == "refresh" else append(ds, 1)
    assert ds["id"][:].tolist() == [0, 1, 2]


def in_writer(change):
    def run(ds):
        with ds.writer() as writer:
            change(writer)

    return run


EDITS = {
    "update": in_writer(lambda writer: writer.update(0, {"id": 9})),
    "delete": in_writer(lambda writer: writer.delete(0)),
    "merge": lambda ds: in_writer(lambda w: w.merge({"_id": ds.ids[:1], "id": [9]}, "_id"))(ds),
    "add_column": lambda ds: ds.add_column("twice", cw.Json(), lambda row: 2 * int(row["id"])),
    "drop_column": lambda ds: ds.drop_column("other"),
    "rename_column": lambda ds: ds.rename_column("id", "n"),
    "merge_branch": lambda ds: ds.merge_branch("side"),
}


def with_everything(path, first):
    """A dataset with two columns, a tag, a saved view, and a branch that has changed."""
    ds = write(path, dict.fromkeys(["id", "other"], cw.Tensor("int64", ())), [])
    for number in first, first + 1:
        with ds.writer() as writer:
            writer.append({"id": number, "other": 0})
    ds.select([0]).save("picked")
    in_writer(lambda writer: writer.update(1, {"other": 1}))(ds.refresh().branch("side"))
    ds.tag("first")
    return ds


def files_in(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("by_tag", [False, True])
def test_an_edit_through_a_handle_on_an_old_version_is_refused(new_path, by_tag, edit):
    ds = with_everything(path := new_path(), 0)
    version = "first" if by_tag else ds.version
    in_writer(lambda writer: writer.append({"id": 2, "other": 0}))(ds)
    before = files_in(path)
    mounted = pickle.loads(pickle.dumps(cw.mount(path, new_path(), version=version)))
    for old in mounted, cw.open(path, version):
        with pytest.raises(cw.UsageError, match=r"refresh\(\).*restore\(.*branch\("):
            EDITS[edit](old)
    assert files_in(path) == before
    old.restore(version)
    ds.refresh().tag("newest")
    EDITS[edit](cw.open(path, "newest" if by_tag else ds.version))
    assert cw.open(path).version == ds.version + 1


# Garbage that earlier tests left may be collected during this one.
@pytest.mark.filterwarnings("error", "default::ResourceWarning", "default::pytest.PytestWarning")
def test_appends_and_compaction_land_on_the_newest_version_through_any_handle(new_path):
    stale = numbered(path := new_path(), 1)
    for number, ds in enumerate([cw.open(path, 1), stale, cw.open(path, 1)], 1):
        in_writer(lambda writer, number=number: writer.append({"id": number}))(ds)
    job = cw.open(path, 1).write_job()
    job.commit([job.write([{"id": 4}])])
    (ds := cw.open(path, 1)).compact()
    EDITS["delete"](ds)
    assert cw.open(path)["id"][:].tolist() == [1, 2, 3, 4]


CALLS = EDITS | {
    "append": in_writer(lambda writer: writer.append({"id": 9, "other": 0})),
    "tag": lambda ds: ds.tag("new"),
    "untag": lambda ds: ds.untag("first"),
    "restore": lambda ds: ds.restore(1),
    "branch": lambda ds: ds.branch("new"),
    "delete_branch": lambda ds: ds.delete_branch("side", force=True),
    "save": lambda ds: ds.select([1]).save("picked", replace=True),
    "delete_view": lambda ds: ds.delete_view("picked"),
    "compact": lambda ds: ds.compact(),
    "gc": lambda ds: ds.gc(grace=0),
    "history": lambda ds: ds.history(),
    "diff": lambda ds: ds.diff(1),
    "view": lambda ds: ds.view("picked"),
}


@pytest.mark.parametrize(
    "successor", ["another", "collected", "shorter", "diverged", "rolled back"]
)
def test_a_handle_leaves_alone_a_dataset_that_has_taken_its_place(new_path, successor):
    old = with_everything(path := new_path(), 0)
    shutil.copytree(path, backup := new_path())
    EDITS["update"](old)
    old[:]
    shutil.rmtree(path)
    if successor in ("diverged", "rolled back"):
        new = cw.open(backup.rename(path))
    else:
        new = with_everything(path, 5)
    for _ in range({"shorter": 0, "rolled back": 0}.get(successor, 3)):
        CALLS["append"](new)
    if successor == "collected":
        new.gc(grace=0)
    before = files_in(path)
    for name, call in CALLS.items():
        with pytest.raises(cw.ConflictError, match="was replaced by another"):
            call(old)
        kept = {file: data for file, data in files_in(path).items() if file in before}
        assert kept == before and cw.open(path).history() == new.history(), name
    assert (new.branches(), new.views()) == (["main", "side"], ["picked"])
