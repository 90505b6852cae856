"""Trains a small segmenter on a COCO import. The crop does all that a transform would.

chunkwell import annotations/instances_train.json data/coco --images train2017
python train_segmenter.py data/coco [EPOCHS]
"""

import sys

import torch
from torch import nn

import chunkwell as cw
from chunkwell.torch import Loader

SIZE = 96


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def class_maps(batch):
    """Each pixel's class id, or 0 where there is no object."""
    maps = torch.zeros(len(batch["masks"]), SIZE, SIZE, dtype=torch.long)
    for target, masks, labels in zip(maps, batch["masks"], batch["labels"], strict=True):
        for mask, label in zip(masks, labels, strict=True):
            target[mask] = int(label)
    return maps


def main(path, epochs=20):
    torch.manual_seed(0)
    ds = cw.open(path)
    classes = max(ds.schema["labels"].names) + 1
    model = nn.Sequential(
        block(3, 16, 2), block(16, 32, 2), block(32, 64, 2), nn.Conv2d(64, classes, 1)
    )
    model.append(nn.Upsample(SIZE, mode="bilinear"))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    crop = cw.crops.RandomResized(SIZE, scale=(0.4, 1), instances=["masks", "boxes", "labels"])
    loader = Loader(ds, batch_size=10, shuffle=True, crop=crop)
    for epoch in range(int(epochs)):
        total = 0
        for batch in loader:
            images = batch["image"].permute(0, 3, 1, 2) / 255
            loss = nn.functional.cross_entropy(model(images), class_maps(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
