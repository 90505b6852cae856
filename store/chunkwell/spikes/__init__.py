"""Events and dense data as spike trains, on NumPy alone."""

from chunkwell.spikes.augment import Augment
from chunkwell.spikes.dense import Delta, Latency, Rate
from chunkwell.spikes.frames import Frames, VoxelGrid
from chunkwell.spikes.source import SpikeDataset
from chunkwell.spikes.surfaces import TimeSurface

__all__ = [
    "Augment",
    "Delta",
    "Frames",
    "Latency",
    "Rate",
    "SpikeDataset",
    "TimeSurface",
    "VoxelGrid",
]
