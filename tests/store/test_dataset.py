import pickle

import numpy as np
import pytest

import chunkwell as cw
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
