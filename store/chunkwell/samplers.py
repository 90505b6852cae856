"""What `sampler=` takes in a stream or loader, beside your own iterable of rows."""

from chunkwell.stream.sampling import Balanced, Bucketed, Mix, WithReplacement

__all__ = ["Balanced", "Bucketed", "Mix", "WithReplacement"]
