"""The public calls and commands that no other benchmark times, beside what a user would pick.

Ratios are our time over the peer's, on a small and a large input. `ONLY=gc` picks rows by name.
"""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from datetime import timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import duckdb
import lance
import numpy as np
import pyarrow as pa
import tonic.functional
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler, default_collate
from transformers import DataCollatorWithFlattening

import chunkwell as cw
from chunkwell import samplers, spikes
from chunkwell.torch import CausalCollator
from harness import each, interleave, ratios
from workloads import drain

datasets.disable_progress_bars()
SIZES = 2_000, 1_000_000
CLASSES = [f"topic {number}" for number in range(20)]
SCHEMA = {
    "key": cw.Tensor("int64", ()),
    "topic": cw.Label(CLASSES),
    "title": cw.Text(),
    "vector": cw.Tensor("float32", (48,)),
}
_numbers = count()


def fresh(prefix="n"):
    return f"{prefix}{next(_numbers)}"


class Stores:
    """The same articles in Chunkwell, Lance and Hugging Face datasets."""

    def __init__(self, folder, rows):
        self.folder, self.rows, self.rng = folder, rows, np.random.default_rng(0)
        titles = [f"article {number} " * (1 + number % 5) for number in range(rows)]
        vectors = self.rng.random(48 * rows, np.float32)
        self.table = pa.table(
            {
                "key": np.arange(rows),
                "topic": self.rng.zipf(1.5, rows) % len(CLASSES),
                "title": titles,
                "vector": pa.FixedSizeListArray.from_arrays(vectors, 48),
            }
        )
        with (ds := cw.create(folder / "ours", SCHEMA)).writer() as writer:
            writer.extend(self.table)
        self.ds, self.lance = ds, lance.write_dataset(self.table, folder / "lance")
        datasets.Dataset(self.table, fingerprint="articles").save_to_disk(folder / "datasets")
        self.hub = datasets.load_from_disk(folder / "datasets")

    def new_path(self):
        return self.folder / fresh()


def reading(s):
    ds, hub, some = s.ds, s.hub, s.rng.permutation(s.rows)[: s.rows // 2]
    few, arrays = min(s.rows, 20_000), hub.with_format("numpy")
    yield (
        "`for row in ds`",
        lambda: drain(islice(ds, few)),
        "datasets",
        lambda: drain(islice(arrays, few)),
    )
    yield (
        "a loop over a column",
        lambda: drain(ds["title"]),
        "datasets",
        lambda: drain(hub["title"]),
    )
    yield (
        "`raw`",
        lambda: drain(map(ds["title"].raw, some[:999])),
        "datasets",
        lambda: drain(map(hub["title"].__getitem__, some[:999].tolist())),
    )
    yield (
        "`select`, then a row",
        lambda: ds.select(some)[0],
        "datasets",
        lambda: hub.select(some)[0],
    )
    yield (
        "`indices` and `ids`",
        lambda: (ds.indices, ds.ids),
        "Lance",
        lambda: s.lance.to_table([], with_row_id=True),
    )
    yield (
        "`filter`",
        lambda: ds.filter(lambda row: row["title"] < "article 5", ["title"]),
        "datasets",
        lambda: hub.filter(
            lambda title: title < "article 5",
            input_columns="title",
            keep_in_memory=True,
            load_from_cache_file=False,
        ),
    )
    yield (
        "`split`, then a row",
        lambda: ds.split(0.9, 0.1)[0][0],
        "datasets",
        lambda: hub.train_test_split(0.1, load_from_cache_file=False)["train"][0],
    )
    yield (
        "`concat`, then a row",
        lambda: cw.concat([ds] * 8)[-1],
        "datasets",
        lambda: datasets.concatenate_datasets([hub] * 8)[-1],
    )
    yield (
        "`save` and `view`",
        lambda: ds.select(some).save(name := fresh()) or ds.view(name)[0],
        "a .npy file and datasets",
        lambda: np.save(path := f"{s.new_path()}.npy", some) or hub.select(np.load(path))[0],
    )

    def grouped(source):
        connection = duckdb.connect()
        connection.register("articles", source)
        return lambda: connection.sql("SELECT topic, max(key) FROM articles GROUP BY 1").fetchall()

    yield "DuckDB on `arrow_dataset`", grouped(ds.arrow_dataset()), "Lance", grouped(s.lance)


def batching(s):
    ds, rows = s.ds.select(None, ["topic", "vector"]), s.rng.permutation(s.rows)[:256].tolist()
    hub = s.hub.select_columns(ds.columns).with_format("torch")
    weights, topics = s.rng.random(s.rows), s.table["topic"].to_numpy()

    def ours(sampler):
        return lambda: drain(islice(ds.stream(256, sampler=sampler()), 20))

    def theirs(weights):
        def epoch():
            sampler = WeightedRandomSampler(weights(), s.rows)
            drain(islice(DataLoader(hub, 256, sampler=sampler), 20))

        return epoch

    peer = "torch's sampler and datasets"
    yield (
        "`WithReplacement`",
        ours(lambda: samplers.WithReplacement(weights)),
        peer,
        theirs(lambda: weights),
    )
    yield (
        "`Balanced`",
        ours(lambda: samplers.Balanced("topic")),
        peer,
        theirs(lambda: 1 / np.bincount(topics)[topics]),
    )
    yield (
        "torch's own `DataLoader`",
        lambda: drain(islice(DataLoader(ds, 256, True), 20)),
        "datasets",
        lambda: drain(islice(DataLoader(hub, 256, True), 20)),
    )
    given = [ds[row] for row in rows[: 8 if s.rows == SIZES[0] else None]]
    yield "`collate`", partial(cw.collate, given), "torch", partial(default_collate, given)
    length = 16 if s.rows == SIZES[0] else 512
    documents = [s.rng.integers(0, 50_000, length) for _ in range(32)]
    with (
        tokens := cw.create(s.new_path(), {"input_ids": cw.Tensor("int64", (None,))})
    ).writer() as writer:
        writer.extend({"input_ids": documents})
    packed, listed = (
        list(tokens.pack("input_ids", 4 * length)),
        [{"input_ids": one.tolist()} for one in documents],
    )
    yield (
        "`CausalCollator`",
        partial(CausalCollator(), packed),
        "transformers",
        partial(DataCollatorWithFlattening(), listed),
    )


def upkeep(s):
    ds = s.ds

    def theirs():
        return lance.dataset(s.folder / "lance")

    def add(write):
        return lambda: write(s.table.slice(0, 1))

    def append(row):
        with ds.writer() as writer:
            writer.extend(row)

    def delete():
        with ds.writer() as writer:
            writer.delete(slice(0, s.rows // 20))

    def tagged():
        ds.tag(name := fresh()), ds.untag(name)

    def lance_tagged():
        (one := theirs()).tags.create(name := fresh(), one.version), one.tags.delete(name)

    def branched():
        ds.branch(name := fresh()), ds.branches(), ds.delete_branch(name)

    def lance_branched():
        (
            (one := theirs()).create_branch(name := fresh()),
            one.branches.list(),
            one.branches.delete(name),
        )

    def renamed():
        ds.rename_column("title", "name"), ds.rename_column("name", "title")

    def lance_renamed():
        (one := theirs()).alter_columns({"path": "title", "name": "name"})
        one.alter_columns({"path": "name", "name": "title"})

    def dropped():
        ds.add_column(name := fresh(), cw.Text(nullable=True)), ds.drop_column(name)

    def lance_dropped():
        (one := theirs()).add_columns(pa.field(name := fresh(), pa.string()))
        one.drop_columns([name])

    def job():
        (started := cw.create(s.new_path(), SCHEMA).write_job()).commit([started.write(s.table)])

    def lance_job():
        fragments = lance.fragment.write_fragments(s.table, path := s.new_path())
        lance.LanceDataset.commit(path, lance.LanceOperation.Overwrite(s.table.schema, fragments))

    def copied():
        shutil.copytree(s.folder / "lance", s.new_path()), os.sync()

    yield "`verify`", ds.verify, "reading Lance whole", lambda: drain(theirs().to_batches())
    yield (
        "`copy`",
        lambda: cw.copy(ds, s.new_path(), progress=False),
        "`copytree` and `sync`",
        copied,
    )
    yield (
        "`mount` and `warm`",
        lambda: cw.mount(s.folder / "ours", s.new_path()).warm(progress=False),
        "`copytree` and `sync`",
        copied,
    )
    yield "`write_job`", job, "Lance", lance_job
    yield (
        "a commit of one row",
        add(append),
        "Lance",
        add(lambda row: lance.write_dataset(row, theirs(), mode="append")),
    )
    for _ in range(10 if s.rows == SIZES[0] else 300):
        (
            append(s.table.slice(0, 1)),
            lance.write_dataset(s.table.slice(0, 1), theirs(), mode="append"),
        )
    yield "`history`", ds.history, "Lance", lambda: theirs().versions()
    yield "`refresh`", ds.refresh, "Lance", s.lance.checkout_latest
    yield (
        "opening an old version",
        lambda: cw.open(s.folder / "ours", version=5),
        "Lance",
        lambda: lance.dataset(s.folder / "lance", 5),
    )
    yield "`tag` and `untag`", tagged, "Lance", lance_tagged
    yield "`branch`, `branches` and `delete_branch`", branched, "Lance", lance_branched
    yield "`rename_column`", renamed, "Lance", lance_renamed
    yield "adding an empty column, and `drop_column`", dropped, "Lance", lance_dropped
    edges = count(s.rows // 20, s.rows // 20)
    yield "`delete`", delete, "Lance", lambda: theirs().delete(f"key < {next(edges)}")
    yield (
        "`restore`",
        lambda: ds.restore(5),
        "Lance",
        lambda: theirs().checkout_version(5).restore(),
    )
    yield (
        "`gc` with nothing to free",
        ds.gc,
        "Lance",
        lambda: theirs().cleanup_old_versions(timedelta(7)),
    )


def encoding(s):
    sensor, number = (128, 128, 2), 2 * s.rows
    events = np.zeros(number, [(name, np.int64) for name in "txyp"])
    for name, size in zip("txyp", (10**6, *sensor), strict=True):
        events[name] = s.rng.integers(0, size, number)
    events["t"].sort()
    side = 28 if s.rows == SIZES[0] else 512
    picture, signal = (
        s.rng.random((side, side), np.float32),
        s.rng.normal(size=(s.rows // 10, 8)).cumsum(0),
    )
    tensor = torch.from_numpy(picture)

    def latency():
        times = ((1 - tensor) * 24).round().long()
        return torch.zeros(25, side, side, dtype=torch.uint8).scatter_(0, times[None], 1)

    def delta():
        level, fired = signal[0].copy(), np.zeros(signal.shape, np.int8)
        for step, values in enumerate(signal):
            fired[step] = np.trunc(values - level).clip(-1, 1)
            level += fired[step]

    yield (
        "`VoxelGrid`",
        partial(spikes.VoxelGrid(sensor, 10), events),
        "tonic",
        lambda: tonic.functional.to_voxel_grid_numpy(events.copy(), sensor, 10),
    )
    yield (
        "`TimeSurface`",
        partial(spikes.TimeSurface(sensor, 50_000, bin_width=50_000), events),
        "tonic",
        lambda: tonic.functional.to_timesurface_numpy(events, sensor, 50_000, 50_000),
    )
    yield (
        "`Rate`",
        partial(spikes.Rate(25), picture),
        "torch",
        lambda: torch.rand(25, side, side) < tensor,
    )
    yield "`Latency`", partial(spikes.Latency(25), picture), "torch", latency
    yield "`Delta`", partial(spikes.Delta(1.0), signal), "a NumPy loop", delta


def commands(s):
    def command(line):
        def run():
            name, *rest = line.format(new=s.new_path(), name=fresh()).split("|")
            program = Path(sys.executable).with_name("chunkwell")
            subprocess.run(
                [program, name, s.folder / "ours", *rest], check=True, capture_output=True
            )

        return run

    def script(code):
        def run():
            filled = code.format(new=repr(str(s.new_path())), name=repr(fresh()))
            whole = f"import lance; ds = lance.dataset({str(s.folder / 'lance')!r}); {filled}"
            subprocess.run([sys.executable, "-c", whole], check=True, capture_output=True)

        return run

    for line, code in {
        "info": "print(ds.schema, ds.count_rows())",
        "describe": "import numpy; df = ds.to_table().to_pandas(); "
        "print(df.describe(), numpy.quantile(numpy.stack(df.vector), [0.25, 0.5, 0.75], 0))",
        "query|key % 7 = 3": "print(ds.to_table(filter='key % 7 = 3')[:20])",
        "verify": "sum(map(len, ds.to_batches()))",
        "export|{new}.parquet": "import pyarrow.parquet as p; p.write_table(ds.to_table(), {new})",
        "copy|{new}": "lance.write_dataset(ds, {new})",
        "log": "print(ds.versions())",
        "tag|{name}": "ds.tags.create({name}, ds.version)",
        "branch|{name}": "ds.create_branch({name})",
        "views": "print(ds.tags.list())",
        "diff|1": "print(ds.checkout_version(1).count_rows())",
        "restore|1": "ds.checkout_version(1).restore()",
        "compact": "ds.optimize.compact_files()",
        "gc": "ds.cleanup_old_versions()",
    }.items():
        yield (
            f"`chunkwell {line.split('|')[0]}`",
            command(line),
            "a script with Lance",
            script(code),
        )


def compared(*calls):
    """A call of under a millisecond is repeated, or cold caches would be most of its time."""
    repeats = 30 if min(timeit.repeat(calls[0], number=1, repeat=2)) < 0.001 else 1
    times = interleave(
        {call: partial(timeit.timeit, call, gc.enable, number=repeats) for call in calls}, 3
    )
    return f"{np.median(ratios(*times.values())):.2g} ({each(times[calls[0]], repeats, 'ms')})"


def survey(calls, folder):
    """Prints a row for each of some calls, with a cell for each size."""
    cells = {}
    for rows in SIZES:
        stores = Stores(folder / fresh(), rows)
        for name, ours, peer, theirs in calls(stores):
            if os.environ.get("ONLY", "") in name:
                cells.setdefault(f"{name} | {peer}", []).append(compared(ours, theirs))
        shutil.rmtree(stores.folder)
    for name, found in cells.items():
        print(f"| {name} | {' | '.join(found)} |", flush=True)


if __name__ == "__main__":
    print("| Call | Peer | Small | Large |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="chunkwell-bench-") as scratch:
        for group in reading, batching, upkeep, encoding, commands:
            if group.__name__ in (sys.argv[1:] or [group.__name__]):
                survey(group, Path(scratch))
