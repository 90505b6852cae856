import pickle
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read.tables import Snapshot
from support import SCHEMA, flat, numbered, run_script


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


CHANGES = {
    "writer": lambda ds: ds.writer().close(),
    "write_job": lambda ds: ds.write_job().abort(),
    "rename_column": lambda ds: ds.rename_column("id", "n"),
    "compact": lambda ds: ds.compact(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("version", [1, "first"])
def test_a_change_through_a_handle_on_an_old_version_is_warned_of(new_path, version, change):
    numbered(path := new_path(), 1).tag("first")
    with cw.open(path).writer() as writer:
        writer.append({"id": 1})
    old = pickle.loads(pickle.dumps(cw.mount(path, new_path(), version=version)))
    for ds in old, cw.open(path, version):
        warned = pytest.warns(UserWarning, match="on top of the newest version, [23]")
        with warned as caught, suppress(cw.ConflictError):
            CHANGES[change](ds)
        assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_other_changes_are_not_warned_of_and_a_warned_one_lands(new_path):
    stale = numbered(path := new_path(), 1)
    for number, ds in enumerate([cw.open(path, 1), stale, None], 1):
        with (ds or cw.open(path, 1).refresh()).writer() as writer:
            writer.append({"id": number})
    with pytest.warns(UserWarning), (ds := cw.open(path, 1)).writer() as writer:
        writer.append({"id": 4})
    ds.writer().close()
    assert ds["id"][:].tolist() == [0, 1, 2, 3, 4]
    cw.open(path, 1).tag("old"), cw.open(path, "old").restore("old")
