"""The peers of batches.py, in a process of their own. Each line of input names an epoch to run."""

import math
import random
import sys
from functools import cache, partial

import numpy as np

from samples import DATA, THREADS

BATCH, MEAN, STD = 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VIEWS = [(224, (0.32, 1))] * 2 + [(96, (0.05, 0.32))] * 8
"""The sizes and scales of DINO's crops."""


@cache
def files():
    """The photos as bytes, so that no peer opens a file."""
    real = [path.read_bytes() for path in sorted(DATA.glob("coco/tiny_coco/train2017/*.jpg"))]
    return [real[row % len(real)] for row in range(int(sys.argv[1]))]


class Photos:
    def __init__(self, views, on_tensors):
        from torchvision.transforms import v2

        self.on_tensors, last = on_tensors, [] if on_tensors else [v2.PILToTensor()]
        self.crops = [
            v2.Compose([v2.RandomResizedCrop(size, scale), v2.RandomHorizontalFlip(), *last])
            for size, scale in views
        ]

    def __len__(self):
        return len(files())

    def __getitem__(self, row):
        import io

        import torch
        from PIL import Image
        from torchvision.io import decode_jpeg

        if self.on_tensors:
            image = decode_jpeg(torch.frombuffer(bytearray(files()[row]), dtype=torch.uint8), "RGB")
        else:
            image = Image.open(io.BytesIO(files()[row])).convert("RGB")
        return [crop(image) for crop in self.crops]


def torchvision(views, on_tensors):
    import torch

    torch.set_num_threads(1)
    options = {"num_workers": THREADS, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(Photos(views, on_tensors), BATCH, True, **options)
    return lambda: sum(len(batch[0]) for batch in loader)


def random_box(height, width):
    """Returns the left, top, width and height of a region, drawn as `RandomResizedCrop` does."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down
    return 0, 0, width, height


def by_ffmpeg(file):
    """SPDL's own decoder. It crops and scales before it converts the colours."""
    import spdl.io

    packets = spdl.io.demux_image(file)
    left, top, width, height = random_box(packets.height, packets.width)
    flip = ",hflip" * (random.random() < 0.5)
    steps = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear{flip},format=rgb24"
    return spdl.io.decode_packets(packets, filter_desc=steps)


def by_opencv(file):
    """The quickest libraries that release the GIL. This resize does not antialias."""
    import cv2
    import simplejpeg

    image = simplejpeg.decode_jpeg(file)
    left, top, width, height = random_box(*image.shape[:2])
    image = cv2.resize(image[top : top + height, left : left + width], (224, 224))
    return cv2.flip(image, 1) if random.random() < 0.5 else image


def spdl_epoch(decode):
    import cv2
    from spdl.pipeline import PipelineBuilder

    def stack(images):
        if decode is by_opencv:
            return np.stack(images)
        import spdl.io

        return spdl.io.to_numpy(spdl.io.convert_frames(images))

    def epoch():
        steps = PipelineBuilder().add_source(random.sample(files(), len(files())))
        steps = steps.pipe(decode, concurrency=2 * THREADS).aggregate(BATCH)
        pipeline = steps.pipe(stack, concurrency=2).add_sink(3).build(num_threads=THREADS)
        with pipeline.auto_stop():
            return sum(map(len, pipeline.get_iterator(timeout=60)))

    cv2.setNumThreads(0)
    return epoch


PEERS = {
    "pil": partial(torchvision, [(224, (0.08, 1))], False),
    "tensors": partial(torchvision, [(224, (0.08, 1))], True),
    "pil_views": partial(torchvision, VIEWS, False),
    "tensors_views": partial(torchvision, VIEWS, True),
    "spdl_ffmpeg": partial(spdl_epoch, by_ffmpeg),
    "spdl_opencv": partial(spdl_epoch, by_opencv),
}

if __name__ == "__main__":
    epoch_of = cache(lambda name: PEERS[name]())
    for line in sys.stdin:
        print(epoch_of(line.strip())(), flush=True)
