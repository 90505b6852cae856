"""Brings a loader's batches to its device, and does there the work that the stages left over."""
