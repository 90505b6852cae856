"""Batches on a GPU. It needs CUDA, the `cuda` extra and torchvision: `python benchmarks/gpu.py`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, repeat

import numpy as np
import torch

import chunkwell as cw
from batches import CROP, NORMALISED, OBJECTS, dataset
from chunkwell.spikes import Frames
from chunkwell.torch import Loader
from harness import main, ratios, report
from photo_peers import BATCH, MEAN, STD, Photos, random_box
from samples import DATA, SENSOR, THREADS

ROUNDS, SETTLING_STEPS = 3, 10
ROW_SHAPE = 224, 224, 3


def repeated(ds, batches):
    return ds.select(np.arange(batches * BATCH) % len(ds))


def loader(ds, batches, **options):
    return Loader(repeated(ds, batches), BATCH, shuffle=True, **options)


def moved(batches, name):
    """What a loop does with a loader that only pins."""
    return ({name: batch[name].cuda(non_blocking=True)} for batch in batches)


def normalised(images):
    """Peers too send only uint8, and normalise on the GPU."""
    mean, std = (torch.tensor(one).cuda(non_blocking=True).view(3, 1, 1) for one in (MEAN, STD))
    return (images.cuda(non_blocking=True) - 255 * mean).div_(255 * std)


def rate(batches, name, step=None):
    """Rows a second over a whole epoch. With a training `step`, the first few are not timed."""
    rows, started = 0, time.perf_counter()
    batches = iter(batches() if callable(batches) else batches)
    if step:
        for batch in islice(batches, SETTLING_STEPS):
            step(batch[name])
        torch.cuda.synchronize()
        started = time.perf_counter()
    for batch in batches:
        rows += len(batch[name])
        if step:
            step(batch[name])
    torch.cuda.synchronize()
    return rows / (time.perf_counter() - started)


def rates(contenders, name, step=None):
    """Each contender's rate in each round, in turns, after some batches to warm up."""
    for batches in contenders.values():
        rate(islice(batches() if callable(batches) else batches, 2 * SETTLING_STEPS), name, step)
    rounds = [{n: rate(one, name, step) for n, one in contenders.items()} for _ in range(ROUNDS)]
    return {n: [found[n] for found in rounds] for n in contenders}


def listed(found):
    return "rows a second: " + "; ".join(f"{n} {np.median(r):,.0f}" for n, r in found.items())


def our_photos(folder, fast, slow):
    """Loaders of normalised crops. Those that decode on the CPU give `slow` batches."""
    ds, options = dataset(folder, "coco"), {"columns": "image", "crop": CROP}
    on_gpu = options | {"transform": NORMALISED, "device": "cuda"}
    pinned = loader(ds, slow, pin_memory=True, **options)
    return {
        "ours": loader(ds, fast, gpu_decode=True, **on_gpu),
        "gpu_decode=False": loader(ds, slow, gpu_decode=False, **on_gpu),
        "pin_memory=True": lambda: (
            {"image": normalised(batch["image"].cuda(non_blocking=True).permute(0, 3, 1, 2))}
            for batch in pinned
        ),
    }


def files_of(batches):
    real = [path.read_bytes() for path in sorted(DATA.glob("coco/tiny_coco/train2017/*.jpg"))]
    return [real[row % len(real)] for row in range(batches * BATCH)]


def torchvision_loader(batches):
    photos = Photos([(224, (0.08, 1))], True, files_of(batches))
    options = {"num_workers": THREADS, "persistent_workers": True, "pin_memory": True}
    made = torch.utils.data.DataLoader(photos, BATCH, True, **options)
    return lambda: ({"image": normalised(images)} for (images,) in made)


def torchvision_decoder(batches, threads):
    """`decode_jpeg` on the GPU, and one resize for each photo, since torch has none for a batch."""
    from torchvision.io import decode_jpeg

    real = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files_of(1)]

    def batch(_):
        crops = []
        for image in decode_jpeg(real, "RGB", "cuda"):
            left, top, width, height = random_box(*image.shape[1:])
            window = image[None, :, top : top + height, left : left + width].float()
            crops.append(
                torch.nn.functional.interpolate(window, 224, mode="bilinear", antialias=True)
            )
        crops, flips = torch.cat(crops), torch.rand(BATCH, 1, 1, 1, device="cuda") < 0.5
        return {"image": normalised(crops.flip(3).where(flips, crops))}

    return partial(ThreadPoolExecutor(threads).map, batch, range(batches))


def photos(folder):
    peers = {
        "torchvision's DataLoader": torchvision_loader(64),
        "decode_jpeg": torchvision_decoder(16, 1),
        "decode_jpeg on 3 threads": torchvision_decoder(18, 3),
    }
    found = rates(our_photos(folder, 192, 48) | peers, "image")
    best = found[max(peers, key=lambda name: np.median(found[name]))]
    work = "photos to normalised crops on the GPU"
    report(f"{work}: thousands a second", [one / 1000 for one in found["ours"]], 19)
    report(f"{work}: rate / torchvision's best", ratios(found["ours"], best), 2, note=listed(found))


def masks(folder):
    crop = cw.crops.RandomResized(224, instances=OBJECTS)
    options = {"crop": crop, "transform": NORMALISED, "device": "cuda"}
    contenders = {
        "ours": loader(dataset(folder, "coco"), 64, gpu_decode=True, **options),
        "gpu_decode=False": loader(dataset(folder, "coco"), 32, gpu_decode=False, **options),
    }
    found = rates(contenders, "image")
    work = "the same with masks, boxes and labels: rate / with `gpu_decode=False`"
    report(work, ratios(*found.values()), note=listed(found))


def training_step(model):
    import torchvision

    net = torchvision.models.get_model(model).cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(net.parameters(), 0.001, 0.9)
    labels = torch.randint(1000, (BATCH,), device="cuda")

    def step(images):
        with torch.autocast("cuda", torch.bfloat16):
            scores = net(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def training(folder, models=(("resnet18", 110, 60), ("resnet50", 45, 45))):
    for model, fast, slow in models:
        contenders = our_photos(folder, fast, slow)
        contenders["resident"] = partial(repeat, next(iter(contenders["ours"])), slow)
        found = rates(contenders, "image", training_step(model))
        work = f"{model} in bf16: rate / with a batch that is on the GPU"
        report(work, ratios(found["ours"], found["resident"]), 0.95, note=listed(found))


def rows(folder):
    values = np.random.default_rng(0).integers(0, 256, (BATCH, *ROW_SHAPE), np.uint8)
    with cw.create(folder / "rows", {"x": cw.Tensor("uint8", ROW_SHAPE)}).writer() as writer:
        for _ in range(48):
            writer.extend({"x": values})
    ds, batch = cw.open(folder / "rows"), {"x": torch.from_numpy(values).pin_memory()}
    contenders = {
        "ours": loader(ds, 1000, device="cuda"),
        "the bus": lambda: moved(repeat(batch, 500), "x"),
        "pin_memory=True": partial(moved, loader(ds, 200, pin_memory=True), "x"),
    }
    found = rates(contenders, "x")
    note = f"the bus takes {np.median(found['the bus']) * values[0].nbytes / 1e9:.1f} GB a second; "
    work = "rows of 147 KiB: rate / the bus's"
    report(work, ratios(found["ours"], found["the bus"]), 0.7, note=note + listed(found))


def frames(folder):
    ds, counting = dataset(folder, "n-mnist"), Frames(SENSOR, "10ms", 30)

    on_cpu = loader(ds, 300, transform=counting, device="cuda")
    # The strongest way through the CPU: the same ring and copies, but nothing is deferred.
    on_cpu._feeder._recipes = (on_cpu._pipeline.builder.recipe,) * 2
    contenders = {
        "ours": loader(ds, 1000, transform=counting, device="cuda"),
        "counted into pinned memory": on_cpu,
        "pin_memory=True": partial(
            moved, loader(ds, 200, transform=counting, pin_memory=True), "events"
        ),
    }
    found = rates(contenders, "events")
    work = "N-MNIST to 30 frames on the GPU: rate / through the CPU"
    report(f"{work}, with `pin_memory=True`", ratios(found["ours"], found["pin_memory=True"]), 5)
    best = found["counted into pinned memory"]
    report(
        f"{work}, straight into pinned memory", ratios(found["ours"], best), 5, note=listed(found)
    )


def small_rows(folder):
    values = np.random.default_rng(0).integers(0, 256, (100 * BATCH, 784), np.uint8)
    with cw.create(folder / "small", {"x": cw.Tensor("uint8", (784,))}).writer() as writer:
        writer.extend({"x": values})
    ds = cw.open(folder / "small")
    contenders = {
        "ours": loader(ds, 2000, device="cuda"),
        "a copy in the loop": partial(moved, loader(ds, 2000), "x"),
    }
    found = rates(contenders, "x")
    report(
        "rows of 784 bytes: rate / a copy in the loop", ratios(*found.values()), note=listed(found)
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("| GPU | not run: there is no CUDA device | | |")
        sys.exit()
    print(f"{torch.cuda.get_device_name()}, {THREADS} cores, torch {torch.__version__}\n")
    main(photos, masks, training, rows, frames, small_rows)
