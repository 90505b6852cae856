"""Each graph runs in a process of its own: Lava forks, and keeps global state."""

import textwrap

import numpy as np
import pytest

import chunkwell as cw
from support import noise, run_script, write

PRELUDE = """
import os, multiprocessing, numpy as np, chunkwell as cw
from chunkwell.lava import SpikeInput
from chunkwell.spikes import Rate, SpikeDataset
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io.sink import RingBuffer

ds = cw.open("ds")
x, y = ds["x"][:], ds["y"][:]

def record(port, steps):
    sink = RingBuffer(shape=port.shape, buffer=steps)
    port.connect(sink.a_in)
    return sink

def run(process, steps, tag="floating_pt"):
    process.run(RunSteps(steps), Loihi2SimCfg(select_tag=tag))
"""


@pytest.fixture
def graph(tmp_path):
    schema = {"x": cw.Tensor("uint8", (3, 4)), "y": cw.Tensor("int8", ())}
    write(tmp_path / "ds", schema, {"x": noise(5, 3, 4), "y": np.arange(10, 15)})
    return lambda code, *args: run_script(
        tmp_path, PRELUDE + textwrap.dedent(code), *args, timeout=60
    )


@pytest.mark.parametrize("tag", ["floating_pt", "fixed_pt"])
def test_spikes_labels_and_flags_arrive_at_the_steps_announced(graph, tag):
    graph(f"""
        source = SpikeInput(ds, "x", "y", shuffle=True, seed=3, epochs=2, rest_steps=2)
        steps = source.num_steps + 4
        sinks = [record(port, steps) for port in (source.s_out, source.ground_truth, source.valid)]
        run(sinks[0], 7, {tag!r})
        run(sinks[0], steps - 7, {tag!r})
        spikes, labels, valid = (sink.data.get().T for sink in sinks)
        source.stop()

        stream = ds.stream(5, shuffle=True, seed=3)
        order = np.concatenate([batch["y"] - 10 for _ in range(2) for batch in stream])
        rows = np.append(source.step_rows(), [-1] * 4)
        assert rows.tolist() == [r for row in order for r in (row, row, row, -1, -1)] + [-1] * 4
        assert (valid[:, 0] == (rows >= 0)).all()
        assert (labels[:, 0] == np.where(rows < 0, -1, y[rows])).all()
        assert (spikes[rows >= 0] == x[order].reshape(-1, 4)).all() and not spikes[rows < 0].any()
        assert not multiprocessing.active_children()
    """)


def test_windows_of_a_recording_arrive_with_their_segments_labels(graph):
    graph("""
        from chunkwell.spikes import Frames
        from recordings import SENSOR, recording, recordings

        row = recording(3, 2000)
        view = recordings("long", [row]).windows("events", "25ms", segments="gestures")
        source = SpikeInput(view, "events", "label", encoder=Frames(SENSOR, "5ms", 5, 0))
        sinks = [record(port, 15) for port in (source.s_out, source.ground_truth)]
        run(source, 15)
        spikes, labels = (sink.data.get() for sink in sinks)
        source.stop()
        assert labels[0].tolist() == [3] * 5 + [9] * 10
        for step, start in enumerate([*range(3000, 28_000, 5000), *range(43_000, 93_000, 5000)]):
            own = row["events"][(row["events"]["t"] - start) // 5000 == 0]
            np.subtract.at(spikes, (own["p"], own["y"], own["x"], step), 1)
        assert not spikes.any()
    """)


def test_no_sample_is_skipped_beside_a_learning_rule(graph):
    graph("""
        from lava.proc.dense.process import LearningDense
        from lava.proc.learning_rules.stdp_learning_rule import STDPLoihi
        from lava.proc.lif.process import LIF

        source = SpikeInput(ds, "x", "y")
        rule = STDPLoihi(learning_rate=1, A_plus=1, A_minus=-1, tau_plus=9, tau_minus=9, t_epoch=1)
        dense, lif = LearningDense(weights=np.eye(4), learning_rule=rule), LIF(shape=(4,), vth=1)
        source.s_out.connect(dense.s_in)
        dense.a_out.connect(lif.a_in)
        lif.s_out.connect(dense.s_in_bap)
        sink = record(source.s_out, source.num_steps)
        run(lif, source.num_steps)
        assert (sink.data.get().T == x.reshape(-1, 4)).all()
        lif.stop()
    """)


@pytest.mark.parametrize(
    ("fault", "tag", "expected"),
    [
        (
            "{}['lens cap']",
            "floating_pt",
            "KeyError row 3: the transform raised KeyError: 'lens cap'",
        ),
        ("value[:2]", "floating_pt", "row 3 gives spikes of shape (2, 4)"),
        ("value + 0.5", "fixed_pt", "row 3 cannot be sent by this Lava model"),
        ("sum(range(10**12))", "floating_pt", "row 3 was not ready after timeout=10"),
        ("os._exit(7)", "floating_pt", "row 3 died with exit code 7"),
    ],
    ids=["raises", "wrong shape", "fraction", "holds the GIL", "dies"],
)
def test_a_failure_ends_run_on_any_process_with_its_message(graph, fault, tag, expected):
    output = graph(f"""
        source = SpikeInput(
            ds, "x", transform=lambda value: {fault} if (value == x[3]).all() else value,
            timeout={10 if "timeout" in expected else 100},
        )
        sink = record(source.s_out, 15)
        try:
            run(sink, 15, {tag!r})
        except Exception as error:
            print(type(error).__name__, error)
        sink.stop()
        assert not multiprocessing.active_children()
    """)
    assert expected in output


def test_a_damaged_row_ends_the_run(graph):
    output = graph("""
        from support import chunk_files, flip, noise, write
        ds = write("damaged", {"x": cw.Tensor("uint8")}, {"x": noise(2, 3, 50)})
        flip(chunk_files(ds, "x")[0], 200)
        source = SpikeInput(ds, "x")
        record(source.s_out, 6)
        try:
            run(source, 6)
        except cw.CorruptionError as error:
            print(error)
    """)
    assert "column 'x', row 1" in output


def test_the_stock_state_dataloader_takes_the_adapter(graph):
    graph("""
        from lava.proc.io.dataloader import StateDataloader
        from lava.proc.lif.process import LIF

        loader = StateDataloader(dataset=SpikeDataset(ds, "x", "y", state=True))
        lif = LIF(shape=(3, 4), vth=1000)
        loader.connect_var(lif.bias_mant)
        sink = record(loader.ground_truth, 4)
        run(lif, 4)
        assert (lif.bias_mant.get() == x[3]).all()
        assert sink.data.get()[0, 1:].tolist() == [10, 11, 12]
        lif.stop()
    """)
