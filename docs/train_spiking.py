"""Imports DVS Gesture's recordings with their labels, and trains a spiking network on windows.

python train_spiking.py DvsGesture.tar.gz gestures [epochs]
"""

import sys

import torch

import chunkwell as cw
from chunkwell.spikes import Augment, Frames
from chunkwell.torch import Loader


class SpikingNetwork(torch.nn.Module):
    """One layer of leaky integrate-and-fire neurons, whose spike counts are classified."""

    def __init__(self, inputs: int, classes: int, neurons: int = 128) -> None:
        super().__init__()
        self.synapses = torch.nn.Linear(inputs, neurons)
        self.readout = torch.nn.Linear(neurons, classes)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        voltage = counts = torch.zeros(())
        for current in self.synapses(frames.flatten(2)):
            voltage = 0.9 * voltage + current
            # A spike is a step going forward, and has a sigmoid's gradient going back.
            smooth = torch.sigmoid(4 * (voltage - 1))
            spikes = (voltage > 1).float() + smooth - smooth.detach()
            voltage, counts = voltage - spikes.detach(), counts + spikes
        return self.readout(counts / len(frames))


def main(source: str, path: str, epochs: str = "10") -> None:
    ds = cw.ingest(source, path)
    sensor = ds.schema["events"].sensor_size
    frames = Frames(sensor, "20ms", 10, 0, downsample=4, binary=True, dtype="float32")
    augment = Augment(sensor, shift=4, time_scale=(0.9, 1.1), drop=0.1)

    def loader(split: str, **options: object) -> Loader:
        recordings = ds.filter(lambda row: row["split"] == split, columns=["split"])
        windows = recordings.windows("events", "200ms", "50ms", segments="gestures")
        return Loader(windows, 16, columns=["events", "label"], time_first=["events"], **options)

    train = loader("train", shuffle=True, transform=[augment, frames])
    test = loader("test", transform=frames)
    torch.manual_seed(0)
    # The files number their classes from 1.
    network = SpikingNetwork(2 * (sensor[0] // 4) * (sensor[1] // 4), classes=11)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for epoch in range(int(epochs)):
        for batch in train:
            loss = torch.nn.functional.cross_entropy(network(batch["events"]), batch["label"] - 1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            hits = torch.cat([network(b["events"]).argmax(1) == b["label"] - 1 for b in test])
        print(f"epoch {epoch}: test accuracy {hits.float().mean():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
