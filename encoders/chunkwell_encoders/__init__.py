"""Encodes Chunkwell's values and tables as bytes. Nothing here is public API."""

__all__: list[str] = []
