"""What `crop=` takes in a stream or loader."""

from chunkwell.stream.crops import Center, Letterbox, Patch, RandomResized

__all__ = ["Center", "Letterbox", "Patch", "RandomResized"]
