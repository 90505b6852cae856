"""A Lava Process that sends a dataset as spikes. Import this before anything from `lava`."""

from chunkwell.lava.importing import import_lava

import_lava()

from chunkwell.lava.process import SpikeInput  # noqa: E402

__all__ = ["SpikeInput"]
