"""The `chunkwell` command."""

__all__: list[str] = []
