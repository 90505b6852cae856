"""The layout of chunks, chunk tables and deletion maps."""
