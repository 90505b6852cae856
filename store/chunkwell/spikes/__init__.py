"""Events and dense data as spike trains, on NumPy alone."""

from chunkwell.spikes.dense import Delta, Latency, Rate
from chunkwell.spikes.frames import Frames, VoxelGrid
from chunkwell.spikes.source import SpikeDataset

__all__ = ["Delta", "Frames", "Latency", "Rate", "SpikeDataset", "VoxelGrid"]
