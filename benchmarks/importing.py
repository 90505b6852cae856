"""Importing, against copying the same files and against reading them where they were."""

import os
import shutil
import sys
import threading
import time
import zipfile
from pathlib import Path

import chunkwell as cw
import samples
from chunkwell.importers.formats.event_files import read_recording
from harness import (
    bytes_in,
    each,
    in_new_process,
    interleave,
    main,
    private_megabytes,
    ratios,
    report,
)
from samples import DATA
from workloads import drain


def jpeg_folder(root, count):
    for number, row in enumerate(samples.seg_rows(count)):
        (root / str(number % 10)).mkdir(parents=True, exist_ok=True)
        path = root / f"{number % 10}/{number}.jpg"
        if number < samples.SEG_ROWS:
            path.write_bytes(row["image"])
        else:
            os.link(root / f"{number % 10}/{number % samples.SEG_ROWS}.jpg", path)
    return root


def jpegs(folder):
    source, target = jpeg_folder(folder / "jpegs", samples.SEG_ROWS), folder / "target"

    def clear():
        shutil.rmtree(target, ignore_errors=True)
        os.sync()

    def copy():
        shutil.copytree(source, target, copy_function=shutil.copyfile)
        os.sync()  # Once for all, which is far quicker than an fsync for each file.

    t = interleave(
        {"ours": lambda: cw.ingest(source, target, progress=False), "copy": copy}, 5, clear
    )
    note = each(t["ours"], samples.SEG_ROWS) + " a file"
    report(
        "JPEG folder import: rate / a durable copy's", ratios(t["copy"], t["ours"]), 0.5, note=note
    )


def n_mnist(folder):
    root = DATA / "events/nmnist"
    if not root.exists():
        print(f"N-MNIST is skipped: it is not in {DATA}", file=sys.stderr)
        return
    archive = zipfile.ZipFile(shutil.make_archive(folder / "n-mnist", "zip", root))
    names = [name for name in archive.namelist() if name.endswith(".bin")]
    column = cw.ingest(archive.filename, folder / "events", progress=False)["events"]
    t = interleave(
        {
            "ours": lambda: drain(column[row] for row in range(len(names))),
            "zip": lambda: drain(read_recording(archive.read(name), ".bin") for name in names),
        },
        15,
    )
    report(
        "N-MNIST: read rate / from its zip",
        ratios(t["zip"], t["ours"]),
        2,
        note=each(t["ours"], 70),
    )
    ours, loose = bytes_in(folder / "events"), bytes_in(root)
    report("N-MNIST: size / the loose files'", ours / loose, at_most=0.55)


def import_memory(source):
    job = threading.Thread(target=cw.ingest, args=(source, f"{source}-imported"))
    job.start()
    peak = 0
    while job.is_alive():
        peak = max(peak, private_megabytes())
        time.sleep(0.01)
    shutil.rmtree(Path(f"{source}-imported"))
    return peak


def memory(folder):
    counts = samples.SEG_ROWS, 10 * samples.SEG_ROWS
    few, many = (
        in_new_process(import_memory, str(jpeg_folder(folder / str(n), n))) for n in counts
    )
    report(
        "10x the files: peak private memory", many / few, None, 1.5, f"{few:.0f} to {many:.0f} MB"
    )


if __name__ == "__main__":
    main(jpegs, n_mnist, memory)
