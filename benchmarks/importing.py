"""Importing, against copying the same files and against reading them where they were.

Also how the costs of importing and exporting grow at ten times the usual size.
"""

import io
import os
import random
import shutil
import sys
import tarfile
import threading
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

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

    def from_zip(name):
        return list(read_recording(io.BytesIO(archive.read(name)), ".bin").packets(0))

    t = interleave(
        {
            "ours": lambda: drain(column[row] for row in range(len(names))),
            "zip": lambda: drain(map(from_zip, names)),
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


def peak_megabytes(work, *arguments):
    job = threading.Thread(target=work, args=arguments)
    job.start()
    peak = 0
    while job.is_alive():
        peak = max(peak, private_megabytes())
        time.sleep(0.01)
    return peak


def import_memory(source):
    peak = peak_megabytes(cw.ingest, source, f"{source}-imported")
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


def small_photo(side):
    pixels = np.random.default_rng(0).integers(0, 255, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg")
    return file.getvalue()


def shuffled_tar(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for name, data in random.Random(0).sample(members, len(members)):
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def same_names(root, count):
    photo = small_photo(8)
    for number in range(count):
        (root / str(number)).mkdir()
        (root / f"{number}/rgb.jpg").write_bytes(photo)
    lines = "".join(f"{number}/rgb.jpg,{number}\n" for number in range(count))
    (root / "index.csv").write_text("file,n\n" + lines)
    return root, {"media": "file"}


def packed_photos(root, count):
    photo = small_photo(200)
    return shuffled_tar(root / "a.tar.gz", [(f"{n}.jpg", photo) for n in range(count)]), {}


def scattered_samples(root, count):
    fields = {"jpg": small_photo(8), "cls": b"1"}
    members = [(f"{n}.{field}", data) for n in range(count) for field, data in fields.items()]
    shuffled_tar(root / "shard.tar.gz", members)
    return root, {}


def growth(folder):
    target = folder / "grown"
    for work, make in {
        "a table of files that share a name": same_names,
        "a .tar.gz of photos in no order": packed_photos,
        "a shard whose samples are scattered": scattered_samples,
    }.items():
        contenders = {}
        for count in 2000, 20_000:
            (root := folder / f"{make.__name__}-{count}").mkdir()
            source, options = make(root, count)
            contenders[count] = partial(cw.ingest, source, target, progress=False, **options)
        t = interleave(contenders, 3, lambda: shutil.rmtree(target, ignore_errors=True))
        each_input = [ratio / 10 for ratio in ratios(t[20_000], t[2000])]
        note = each(t[20_000], 20_000) + " at 20,000"
        report(f"10x {work}: time an input", each_input, at_most=1.5, note=note)


def again(folder):
    count = 10 * samples.SEG_ROWS
    source, fresh = jpeg_folder(folder / "again", count), folder / "fresh"
    cw.ingest(source, folder / "done", progress=False)
    contenders = {
        "append": partial(cw.ingest, source, folder / "done", if_exists="append", progress=False),
        "import": partial(cw.ingest, source, fresh, progress=False),
    }
    t = interleave(contenders, 3, lambda: shutil.rmtree(fresh, ignore_errors=True))
    note = each(t["append"], count) + " a file"
    report("an append with nothing new: time / the import's", ratios(*t.values()), note=note)


def export_peak(path, output, file_format):
    return peak_megabytes(cw.open(path).export, output, file_format)


def loop_peak(path):
    return peak_megabytes(drain, cw.open(path))


def export_memory(folder):
    vectors = np.random.default_rng(0).random((1000, 768), np.float32)
    annotations = [{"bbox": [n, 0, 9, 9], "iscrowd": 0} for n in range(7)]
    masks = np.zeros((7, 48, 64), bool)
    masks[:, 9:30, 9:30] = True

    def photo_rows(start):
        for number in range(start, start + 1000):
            own = [{"id": 7 * number + n, **one} for n, one in enumerate(annotations)]
            metadata = {"id": number, "height": 48, "width": 64, "annotations": own}
            boxes = [one["bbox"] for one in own]
            yield {"masks": masks, "boxes": boxes, "labels": [0] * 7, "metadata": metadata}

    objects = {"masks": cw.Mask(), "boxes": cw.Boxes(), "labels": cw.Labels(["a"])}
    for file_format, usual, schema, rows in [
        ("parquet", 50_000, {"x": cw.Tensor("float32", (768,))}, lambda _: {"x": vectors}),
        ("coco", 10_000, {**objects, "metadata": cw.Json()}, photo_rows),
    ]:
        ds, peaks = cw.create(folder / file_format, schema), []
        for count in usual, 10 * usual:
            with ds.writer() as writer:
                for start in range(len(ds), count, 1000):
                    writer.extend(rows(start))
            output = folder / f"{count}.{file_format.replace('coco', 'json')}"
            peaks.append(
                in_new_process(export_peak, str(folder / file_format), str(output), file_format)
            )
            output.unlink()
        note = f"{peaks[0]:.0f} to {peaks[1]:.0f} MB, from {usual:,} rows"
        report(
            f"10x the rows: peak private memory of a {file_format} export",
            peaks[1] / peaks[0],
            None,
            1.5,
            note,
        )
        looping = in_new_process(loop_peak, str(folder / file_format))
        report("the larger export's / a plain loop's", peaks[1] / looping, note=f"{looping:.0f} MB")


if __name__ == "__main__":
    main(jpegs, n_mnist, memory, growth, again, export_memory)
