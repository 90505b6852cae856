"""Chunkwell beside the stores that a user would pick instead: `make bench-peers`."""
