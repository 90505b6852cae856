"""Epochs of batches: their order, how they are built, and how they are prefetched."""
