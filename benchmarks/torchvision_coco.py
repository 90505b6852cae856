"""torchvision's side of crops.py, in an environment of its own. It runs an epoch for each line."""

import contextlib
import sys

import torch
from torchvision import datasets
from torchvision.transforms import v2

from samples import DATA

ROOT = DATA / "coco/tiny_coco"


def as_lists(rows):
    images, targets = zip(*rows, strict=True)
    return torch.stack(images), targets


def loader(rows, workers, on_tensors):
    geometry = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    steps = [v2.ToImage(), *geometry] if on_tensors else [*geometry, v2.ToImage()]
    transforms = v2.Compose([*steps, v2.SanitizeBoundingBoxes()])
    with contextlib.redirect_stdout(None):
        coco = datasets.CocoDetection(
            ROOT / "train2017", ROOT / "annotations/instances_train2017.json", transforms=transforms
        )
    # Its wrapper fails on a photo with no objects.
    usable = [row for row, image in enumerate(coco.ids) if coco.coco.getAnnIds(image)]
    coco = datasets.wrap_dataset_for_transforms_v2(coco, ["boxes", "labels", "masks"])
    coco = torch.utils.data.Subset(coco, (usable * rows)[:rows])
    return torch.utils.data.DataLoader(
        coco, 16, True, num_workers=workers, collate_fn=as_lists, persistent_workers=workers > 0
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    loaders = {}
    for line in sys.stdin:
        if line not in loaders:
            loaders[line] = loader(*map(int, line.split()))
        print(sum(len(images) for images, _ in loaders[line]), flush=True)
