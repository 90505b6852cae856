import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, encoded, label_names, lay_out, noise


def test_photos_import_with_the_json_beside_them(tmp_path, new_path):
    files = {f"cat/{n}.png": encoded(noise(3, 3, seed=n)) for n in range(3)}
    files |= {
        "cat/0.json": '\ufeff{"by": "me"}',
        "cat/1.png.json": "[1, 2]",
        "dog/3.png": files["cat/0.png"],
    }
    root = lay_out(tmp_path / "in", files)
    ds = cw.ingest(root, path := new_path())
    assert ds["metadata"][:] == [{"by": "me"}, [1, 2], None, None]
    assert_same(ds["image"][1], noise(3, 3, seed=1))
    assert label_names(ds) == ["cat", "cat", "cat", "dog"]
    with pytest.raises(cw.DatasetExistsError, match="changed"):
        cw.ingest(lay_out(root, {"cat/0.json": "{}"}), path)


def test_other_files_take_one_too_and_a_bad_one_is_named(tmp_path, new_path):
    np.save(lay_out(tmp_path / "in", {"a.json": "7"}) / "a.npy", np.arange(3))
    assert cw.ingest(tmp_path / "in", new_path())["metadata"][:] == [7]
    with pytest.raises(cw.InputError, match=r"a\.json: it is not JSON"):
        cw.ingest(lay_out(tmp_path / "in", {"a.json": "{"}), new_path())
