"""Run by test_ray.py, where only loopback exists. Checks a folder and a bucket."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import chunkwell as cw
import servers
from recordings import recording, recordings, sliding
from support import SCHEMA, assert_same, encoded, lay_out, make_row, noise, write

ROWS = [make_row(number) for number in range(40)]
LONG = [recording(0, 900)]
PICTURES = [noise(3, 3, seed=seed) for seed in range(9)]


def check(ray, place, options, marker):
    from chunkwell.ray import Sink, Source

    source = write(f"{place}/source", SCHEMA, ROWS, storage_options=options)
    ds = cw.create(f"{place}/sink", SCHEMA, storage_options=options)
    ray.data.read_datasource(Source(source), override_num_blocks=3).write_datasink(Sink(ds))
    assert ds.version == 1
    assert_same(sorted(ds, key=lambda row: row["id"]), ROWS)

    assert ray.get(ray.remote(lambda ds: int(ds[7]["id"])).remote(source)) == 7
    assert ray.get(ray.remote(lambda: int(source[8]["id"])).remote()) == 8

    windows = recordings(f"{place}/long", LONG, storage_options=options).windows("events", "30ms")
    copied = cw.create(f"{place}/windows", windows.schema, storage_options=options)
    ray.data.read_datasource(Source(windows), override_num_blocks=1).write_datasink(Sink(copied))
    assert_same(list(copied), sliding(LONG, 30_000, 30_000))

    class DiesOnce(Sink):
        def write(self, blocks, ctx):
            written = super().write(blocks, ctx)
            if ctx.task_idx == 1 and not marker.exists():
                marker.touch()
                os._exit(1)
            return written

    numbers = cw.create(f"{place}/n", {"id": cw.Tensor("uint8", ())}, storage_options=options)
    ray.data.range(100, override_num_blocks=4).write_datasink(DiesOnce(numbers))
    assert marker.exists() and sorted(numbers["id"][:]) == list(range(100))
    few = cw.create(f"{place}/few", numbers.schema, storage_options=options)
    kept = ray.data.range(100, override_num_blocks=4).filter(lambda row: row["id"] < 3)
    kept.map(lambda row: row).write_datasink(Sink(few))  # Most of its blocks are empty.
    assert few.refresh()["id"][:].tolist() == [0, 1, 2]
    picked = np.random.default_rng(0).integers(0, 100, 1_200_000)  # Over 1 MiB, however packed.
    read = ray.data.read_datasource(Source(numbers.select(picked)), override_num_blocks=1)
    blocks = [batch["id"] for batch in read.iter_batches(batch_size=None)]
    assert_same(np.concatenate(blocks), numbers["id"][:][picked])
    with pytest.raises(Exception, match="does not fit uint8"):
        ray.data.range(300, override_num_blocks=4).write_datasink(Sink(numbers))
    assert (numbers.refresh().version, len(numbers)) == (1, 100)

    arguments = {"path": f"{place}/imported", "ray": True, "storage_options": options}
    with pytest.raises(cw.InputError, match=r"5\.png.*Nothing was added"):
        cw.ingest("pictures.zip", **arguments)
    for _ in range(2):
        imported = cw.ingest("pictures.zip", skip_bad=True, **arguments)
        assert imported.version == 1
        assert_same(imported["image"][:], PICTURES[:5] + PICTURES[6:])
    more = lay_out(marker.with_suffix(".more"), {"a.png": encoded(PICTURES[5])})
    for if_exists, last in ("append", PICTURES[8]), ("append", PICTURES[8]), ("replace", None):
        images = cw.ingest(more, if_exists=if_exists, **arguments)["image"][-2:]
        assert_same(images, [PICTURES[5]] if last is None else [last, PICTURES[5]])


if __name__ == "__main__":
    Path("pictures").mkdir()
    for number, pixels in enumerate(PICTURES):
        Path(f"pictures/{number}.png").write_bytes(encoded(pixels) * (number != 5))
    shutil.make_archive("pictures", "zip", "pictures")
    with servers.ray_cluster() as ray, servers.s3_server(Path("s3").absolute()) as port:
        check(ray, Path("local").absolute(), None, Path("died here").absolute())
        check(ray, "s3://data", servers.options_for(port), Path("died there").absolute())
