"""Crops and patches, beside bare decoding, torchvision, Pillow, HDF5 and zarr."""

import io
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import simplejpeg
import zarr
from PIL import Image

import chunkwell as cw
from chunkwell.read import cache
from harness import each, interleave, main, ratios, report
from samples import DATA, THREADS, photos
from workloads import drain

ROWS, BATCH, SIZE = 500, 16, 224
OBJECTS = cw.crops.RandomResized(SIZE, instances=["masks", "boxes", "labels"])
TORCHVISION = Path(__file__).parents[1] / ".venv-torchvision/bin/python"
PATCH, PATCHES = (64, 64, 64), 200


def best_of(times, prefix):
    names = [name for name in times if name.startswith(prefix)]
    return min(names, key=lambda name: statistics.median(times[name]))


def coco_import(folder):
    """The photos that have objects, repeated."""
    ds = cw.ingest(DATA / "coco/tiny_coco", folder / "coco", progress=False)
    usable = [row for row, labels in enumerate(ds["labels"]) if len(labels)]
    return ds.select((usable * ROWS)[:ROWS], ["image", "masks", "boxes", "labels"])


def coco(folder):
    if not (DATA / "coco").exists():
        return print("| COCO crops | not run: the real files are absent | | |")
    ds = coco_import(folder)
    files = [ds["image"].raw(row) for row in range(ROWS)]
    buffer = np.empty(640 * 640 * 3, np.uint8)
    contenders = {
        "bare": lambda: drain(simplejpeg.decode_jpeg(file, buffer=buffer) for file in files),
        "one thread": partial(drain, ds.stream(BATCH, True, crop=OBJECTS, threads=0)),
        "threads": partial(drain, ds.stream(BATCH, True, crop=OBJECTS)),
    }
    times = interleave(contenders, 11, clock=time.process_time)
    for name in "one thread", "threads":
        work = f"COCO photo, masks and boxes to 224, {name}: CPU time / bare JPEG decoding's"
        note = f"{each(times[name], ROWS)} a row"
        report(work, ratios(times[name], times["bare"]), at_most=1.4, note=note)


def torchvision(folder):
    if not (TORCHVISION.exists() and (DATA / "coco").exists()):
        return print("| torchvision | not run: it needs `make bench-peers` and COCO | | |")
    ds, command = (
        coco_import(folder),
        [TORCHVISION, Path(__file__).with_name("torchvision_coco.py")],
    )
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def their_epoch(workers, on_tensors):
            print(ROWS, workers, on_tensors, file=peer.stdin, flush=True)
            assert int(peer.stdout.readline()) == ROWS

        for cores, count in ("one core", 0), (f"{THREADS} cores", THREADS):
            contenders = {
                "ours": partial(drain, ds.stream(BATCH, True, crop=OBJECTS, threads=count)),
                "theirs, on PIL images": partial(their_epoch, count, 0),
                "theirs, on tensors": partial(their_epoch, count, 1),
            }
            best = best_of(times := interleave(contenders, 5), "theirs")
            work = f"the same, {cores}: rate / torchvision's"
            note = f"{best}: {each(times[best], ROWS)} a row"
            report(work, ratios(times[best], times["ours"]), at_least=4, note=note)


def large_photos(**options):
    """4032 x 3024, each a mosaic of the photos at twice their size, saved as cameras save them."""
    sources = [Image.open(io.BytesIO(row["image"])).convert("RGB") for row, _ in photos()]
    for number in range(3):
        mosaic = Image.new("RGB", (4032, 3024))
        for place, (y, x) in enumerate(np.ndindex(4, 4)):
            tile = sources[16 * number + place].resize((1008, 756), Image.Resampling.LANCZOS)
            mosaic.paste(tile, (1008 * x, 756 * y))
        mosaic.save(file := io.BytesIO(), "jpeg", quality=92, **options)
        yield file.getvalue()


def pillow_batch(files, batch, reducing_gap):
    """Our crops, at the most that `draft` can reduce, and with no copy of the region."""
    result = np.empty((len(files), SIZE, SIZE, 3), np.uint8)
    windows = (batch[f"crop_{name}"].tolist() for name in ("origin", "shape", "flipped"))
    for target, file, (y, x), (height, width), flipped in zip(result, files, *windows, strict=True):
        image = Image.open(io.BytesIO(file))
        full = image.width
        wanted = -(-image.width * SIZE // width), -(-image.height * SIZE // height)
        scale = image.draft("RGB", wanted)[1][2] / full
        box = x * scale, y * scale, (x + width) * scale, (y + height) * scale
        image = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box, reducing_gap)
        target[:] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else image
    return result


def photos_alone(folder):
    for name, files, target in [
        ("COCO photos", [row["image"] for row, _ in photos()] * 6, 1.4),
        ("12-megapixel photos", [*large_photos()] * 16, 1.6),
        ("the same with restart markers", [*large_photos(restart_marker_rows=1)] * 16, 1.6),
    ]:
        with cw.create(folder / name, {"image": cw.Image("RGB")}).writer() as writer:
            writer.extend({"image": files})

        def ours(ds=cw.open(folder / name)):  # noqa: B008
            return ds.stream(BATCH, crop=cw.crops.RandomResized(SIZE), threads=0)

        batches = [(files[n * BATCH :][:BATCH], batch) for n, batch in enumerate(ours())]
        theirs = pillow_batch(*batches[0], None)
        assert np.abs(theirs.astype(int) - batches[0][1]["image"]).mean() < 3

        def pillow(gap, batches=batches):
            drain(pillow_batch(*batch, gap) for batch in batches)

        contenders = {f"Pillow {gap}": partial(pillow, gap) for gap in (None, 1.0)}
        times = interleave({**contenders, "ours": lambda ours=ours: drain(ours())}, 9)
        work, note = f"{name} to 224: rate / Pillow's with `draft`", each(times["ours"], len(files))
        report(work, ratios(times[best_of(times, "Pillow")], times["ours"]), target, note=note)


def volume(seed):
    """Like a CT scan: smooth int16 with noise, inside a body with air around it."""
    z, y, x = np.ogrid[-1:1:256j, -1:1:512j, -1:1:512j]
    tissue = (300 * np.sin(9 * x + seed) * np.cos(7 * y) * np.sin(5 * z)).astype(np.int16)
    tissue += np.random.default_rng(seed).integers(-16, 16, tissue.shape, np.int16)
    return np.where(x**2 + y**2 < 0.9, tissue, np.int16(-1024))


def read_patches(volumes, origins):
    for start in range(0, len(origins), 4):
        batch = np.empty((4, *PATCH), np.int16)
        for place, (z, y, x) in enumerate(origins[start : start + 4]):
            batch[place] = volumes[(start + place) % 2][z : z + 64, y : y + 64, x : x + 64]
    return batch


def index_patches(column, origins):
    for number, (z, y, x) in enumerate(origins):
        column[number % 2, z : z + 64, y : y + 64, x : x + 64]


def patches(folder):
    volumes = [volume(seed) for seed in range(2)]
    for label, compression in ("uncompressed", None), ("with blosc", "blosc"):
        contenders = {}
        for side in 64, 32, 16:
            tile, path = (side,) * 3, folder / f"{label} {side}"
            kind = cw.Tensor("int16", tile=tile, compression=compression)
            with cw.create(path, {"ct": kind}).writer() as writer:
                writer.extend({"ct": volumes})
            ds = cw.open(path)
            rows = ds.select([0, 1] * (PATCHES // 2))
            stream = partial(rows.stream, 4, crop=cw.crops.Patch(PATCH), threads=0)
            origins = [origin for batch in stream() for origin in batch["crop_origin"].tolist()]
            *_, last = stream()
            contenders[f"Patch {side}"] = lambda stream=stream: drain(stream())
            contenders[f"index {side}"] = partial(index_patches, ds["ct"], origins)
            for name, arrays in peer_volumes(path, volumes, tile, compression):
                np.testing.assert_array_equal(read_patches(arrays, origins[-4:]), last["ct"])
                # Where it is many times behind, its time is taken from a tenth of the patches.
                share = origins[: PATCHES // 10] if name == "zarr" else origins
                contenders[f"{name} {side}"] = partial(read_patches, arrays, share)
        times = interleave(contenders, 9)
        for name in [name for name in times if name.startswith("zarr")]:
            times[name] = [10 * seconds for seconds in times[name]]
        for ours, peer, side in [
            ("Patch", "HDF5", ""),
            ("Patch", "zarr", ""),
            ("index", "HDF5", ""),
            ("Patch", "HDF5", "64"),
        ]:
            alike = {name: times[name] for name in times if name.endswith(side)}
            ours, peer = best_of(alike, ours), best_of(alike, peer)
            note = f"{each(times[ours], PATCHES)}, {each(times[peer], PATCHES)}"
            work = f"64x64x64 patches, {label}: rate by {ours} / {peer}"
            report(work, ratios(times[peer], times[ours]), at_least=1, note=note)


def peer_volumes(path, volumes, tile, compression):
    """With the codec that we use: zstd at level 3 after a byte shuffle."""
    options = hdf5plugin.Blosc("zstd", 3) if compression else {}
    with h5py.File(f"{path}.h5", "w") as file:
        for number, array in enumerate(volumes):
            file.create_dataset(str(number), data=array, chunks=tile, **options)
    for name, cache_bytes in ("HDF5", 8 << 20), ("HDF5 with no cache", 0):
        yield name, list(h5py.File(f"{path}.h5", rdcc_nbytes=cache_bytes).values())
    if tile[0] > 16:  # Smaller chunks take minutes to write, and are slower to read.
        codec = compression and zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
        yield (
            "zarr",
            [
                zarr.create_array(
                    f"{path}.{number}.zarr", data=array, chunks=tile, compressors=codec
                )
                for number, array in enumerate(volumes)
            ],
        )


def tiles_past_the_budget(folder):
    kind = cw.Tensor("int16", tile=(32, 32, 32))
    with cw.create(folder / "many", {"ct": kind}).writer() as writer:
        writer.extend({"ct": [volume(0)] * 16})
    ds, whole_budget = cw.open(folder / "many"), cache.open_chunks.limit
    stream = ds.select([*range(16)] * 25).stream(4, True, crop=cw.crops.Patch(PATCH), threads=0)
    drain(stream)
    tenth = cache.open_chunks.used // 10

    def timed_epoch(limit):
        cache.open_chunks.limit = limit
        ds.close()
        drain(stream)
        return interleave({"": partial(drain, stream)}, 1)[""][0]

    within, past = zip(*([*map(timed_epoch, (whole_budget, tenth))] for _ in range(5)), strict=True)
    cache.open_chunks.limit = whole_budget
    work = "patches: time at 10x the budget of open chunks / within it"
    report(work, ratios(past, within), note=each(past, 400))


if __name__ == "__main__":
    main(coco, torchvision, photos_alone, patches, tiles_past_the_budget)
