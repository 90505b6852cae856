import os
import signal
import subprocess

import numpy as np
import pytest

import chunkwell as cw
from support import finish, run_script, start_script, write

JOB = """
    import sys, numpy as np, torch, chunkwell as cw
    from chunkwell.lava import SpikeInput
    from chunkwell.spikes import SpikeDataset
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.dense.process import Dense
    from lava.proc.io.dataloader import SpikeDataloader
    from lava.proc.io.sink import RingBuffer
    from lava.proc.lif.process import LIF

    torch.set_num_threads(2)
    ds, steps = cw.open("ds"), 6

    def encode(matrix):
        pooled = torch.max_pool2d(torch.from_numpy(np.asfortranarray(matrix))[None], 64).flatten()
        draws = torch.rand(steps, 50, generator=torch.Generator().manual_seed(int(matrix.sum())))
        return draws < pooled

    class Plain:
        def __len__(self):
            return len(ds)

        def __getitem__(self, row):
            return encode(ds[row]["x"]).T.numpy(), ds[row]["y"]

    expected = np.concatenate([encode(row["x"]) for row in ds])  # Starts torch's threads here.
    assert 0.2 < expected.mean() < 0.8
    if sys.argv[1] == "ours":
        source, delay = SpikeInput(ds, "x", label="y", transform=encode), 1
    else:
        dataset = Plain() if sys.argv[1] == "plain" else SpikeDataset(ds, "x", "y", encode)
        source, delay = SpikeDataloader(dataset=dataset, interval=steps), 2
    total = len(expected) + delay
    dense, lif = Dense(weights=2 * np.eye(50)), LIF(shape=(50,), du=1, dv=1, vth=1)
    sink = RingBuffer(shape=(50,), buffer=total)
    source.s_out.connect(dense.s_in)
    dense.a_out.connect(lif.a_in)
    lif.s_out.connect(sink.a_in)
    print("running", flush=True)
    lif.run(RunSteps(total), Loihi2SimCfg())
    received = sink.data.get().T[delay:]
    lif.stop()
    assert (received == expected).all()
"""


@pytest.fixture
def folder(tmp_path):
    matrices = (
        np.random.default_rng(0).random((4, 381, 651)) * np.linspace(0.3, 0.7, 4)[:, None, None]
    )
    rows = [{"x": np.asfortranarray(matrix), "y": 0} for matrix in matrices]
    write(tmp_path / "ds", {"x": cw.Tensor("float64", (381, 651)), "y": cw.Label(["a"])}, rows)
    return tmp_path


@pytest.mark.parametrize("source", ["ours", "stock"])
def test_a_torch_transform_runs_after_the_parent_used_torchs_threads(folder, source):
    run_script(folder, JOB, source, timeout=90)


def test_a_plain_dataset_stalls_in_that_setting(folder):
    job = start_script(folder, JOB, "plain", start_new_session=True)
    try:
        assert job.stdout.readline() == "running\n"
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(12)
    finally:
        # The session is the job's own. Its resource tracker ignores this signal, and cleans up.
        os.killpg(job.pid, signal.SIGTERM)
        job.communicate(timeout=30)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_adapter_imports_after_a_dataloader_and_in_its_workers(folder, start):
    code = """
        import sys, torch, chunkwell as cw

        def import_adapter(_):
            import chunkwell.lava

        if __name__ == "__main__":
            for context in None, sys.argv[1]:
                options = {"multiprocessing_context": context, "worker_init_fn": import_adapter}
                list(torch.utils.data.DataLoader(range(2), num_workers=1, **options))
            from chunkwell.lava import SpikeInput
            print(SpikeInput(cw.open("ds"), "x").num_steps)
    """
    assert finish(start_script(folder, code, start)) == f"{4 * 381}\n"
