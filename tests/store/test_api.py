import numpy as np
import pytest
import torch
from PIL import Image

import chunkwell as cw
from support import assert_same, events, noise, numbered, start_script


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(30):
        np.save(tmp_path / f"in/{number}.npy", number)
    return tmp_path / "in"


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_while_saving_progress_lands_each_input_once(source, tmp_path, moment):
    code = """
        import os, sys, chunkwell as cw
        link = os.link

        def link_and_die(staged, path):
            if sys.argv[1] == "after" or not path.endswith("3.json"):
                link(staged, path)
            if path.endswith("3.json"):
                os.kill(os.getpid(), 9)

        os.link = link_and_die
        cw.ingest("in", "out", commit_every=4)
    """
    assert start_script(tmp_path, code, moment).wait(60) == -9
    assert len(cw.open(tmp_path / "out")) == {"before": 8, "after": 12}[moment]
    for _ in "finish", "again":
        assert cw.ingest(source, tmp_path / "out")["array"][:].tolist() == list(range(30))


def test_a_bad_file_stops_it_and_can_be_mended_or_skipped(source, new_path):
    (source / "20.npy").write_bytes(b"\x93NUMPY")
    paths, said = [new_path(), new_path()], []
    for path in paths:
        with pytest.raises(cw.InputError, match=r"^20\.npy: "):
            cw.ingest(source, path)
        assert cw.open(path)["array"][:].tolist() == list(range(20))
    skipping = cw.ingest(source, paths[0], skip_bad=True, report=said.append)
    assert skipping["array"][19:21].tolist() == [19, 21] and "20.npy" in said[-1]
    np.save(source / "20.npy", 20)
    assert cw.ingest(source, paths[1])["array"][:].tolist() == list(range(30))


def test_another_dataset_or_source_is_never_added_to(source, new_path):
    numbered(taken := new_path(), 1)
    cw.ingest(source, imported := new_path())
    (source / "3.npy").unlink()
    for path in taken, imported:
        with pytest.raises(cw.DatasetExistsError):
            cw.ingest(source, path)


def test_a_torch_dataset_needs_only_a_function(new_path):
    source = torch.utils.data.TensorDataset(torch.arange(12.0).reshape(4, 3), torch.arange(4))
    ds = cw.ingest(source, new_path(), lambda item: {"x": item[0], "y": item[1]})
    assert_same(ds[:], {"x": np.arange(12, dtype="f4").reshape(4, 3), "y": np.arange(4)})


def test_events_and_pil_images_get_their_own_columns(new_path):
    rows = [{"e": events(500, seed=n), "i": Image.fromarray(noise(3, n + 1))} for n in range(2)]
    ds = cw.ingest(rows, new_path())
    assert ds.schema == {"e": cw.Events((34, 34, 2)), "i": cw.Image()}
    assert_same(ds[1], {"e": rows[1]["e"], "i": noise(3, 2)})


def test_a_generator_may_reuse_its_buffer_and_change_shape_late(new_path):
    def generate():
        buffer = np.zeros(2, "i2")
        for number in range(1200):
            buffer[:] = number
            yield {"x": buffer[: 1 + number // 1100]}

    assert [x[-1] for x in cw.ingest(generate(), new_path())["x"]] == list(range(1200))
