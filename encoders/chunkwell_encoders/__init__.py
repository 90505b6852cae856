"""Chunkwell's values and tables as bytes. Private to Chunkwell: nothing here is public API."""

__all__: list[str] = []
