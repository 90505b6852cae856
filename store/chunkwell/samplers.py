"""What `sampler=` takes in a stream or loader, beside your own iterable of rows."""

from chunkwell.stream.sampling import Balanced, Bucketed, Mix, WithReplacement
from chunkwell.stream.sequences import Sequential

__all__ = ["Balanced", "Bucketed", "Mix", "Sequential", "WithReplacement"]
