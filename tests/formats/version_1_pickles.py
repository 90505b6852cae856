"""What version_1_pickles.zip holds, and how the first release made it. Never make it again.

A pickle names its dataset by an absolute path. These go through `/proc/self/cwd`, so they open
whichever copy of version_1.zip is in the working folder.
"""

import pickle
import shutil
import sys
import tempfile
from contextlib import chdir
from itertools import islice
from pathlib import Path

import chunkwell as cw
from chunkwell.spikes import Frames

HERE, URL = "/proc/self/cwd", "memory://released/dataset"


def things():
    ds, tagged = cw.open(f"{HERE}/dataset"), cw.open(f"{HERE}/dataset", "first-60")
    cw.copy(ds, URL)
    cw.mount(URL, f"{HERE}/warmed").warm()
    stream = ds.stream(8, "window", seed=3, columns=["n", "video"], clips={"video": 1})
    list(islice(stream, 3))
    job = cw.open(f"{HERE}/copy").write_job()
    return {
        "handle": ds,
        "tagged": tagged,
        "pread": cw.open(f"{HERE}/dataset", pread=True),
        "remote": cw.open(URL),
        "mount": cw.mount(URL, f"{HERE}/cache"),
        "offline mount": cw.mount(URL, f"{HERE}/warmed", offline=True),
        "slice": ds.select(slice(50, 2, -3)),
        "listed": ds.select([9, 0, 9], ["json", "n"]),
        "filtered": ds.filter(lambda row: row["label"] == 2, "label"),
        "split": ds.split(0.2, 0.8, seed=1)[0],
        "concat": cw.concat([ds.select([1, 2], "json"), tagged.select(columns="json")]),
        "column": ds["events"],
        "schema": ds.schema,
        "history": ds.history(),
        "options": [cw.Clip(4, 2), cw.samplers.Balanced("label"), Frames((640, 480, 2), 1000)],
        "stream": stream,
        "job": [job, job.write([{"n": 150}])],
    }


def make(folder):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.unpack_archive(Path(__file__).with_name("version_1.zip"))
        before = set(Path("copy").rglob("*"))
        made = things()
        (folder / "pickles").mkdir()
        for name, thing in made.items():
            (folder / "pickles" / name).write_bytes(pickle.dumps(thing))
        shutil.copytree("warmed", folder / "warmed")
        for file in set(Path("copy").rglob("*")) - before:  # The job's lease and chunk.
            if file.is_file():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder / file)
        expected = {
            "split": made["split"][:]["n"].tolist(),
            "stream": [
                (batch["n"].tolist(), batch["video"].tolist())
                for batch in pickle.loads(pickle.dumps(made["stream"]))
            ],
        }
        (folder / "pickles/expected").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output:
        make(Path(output))
        shutil.make_archive(sys.argv[1], "zip", output)
