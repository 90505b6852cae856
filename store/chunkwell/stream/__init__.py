"""Epochs of batches: their order, how they are made, and how they are prefetched."""
