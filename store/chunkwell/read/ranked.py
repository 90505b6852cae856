"""A table of some of another table's rows, each with a distance."""

from typing import Any

import numpy as np

from chunkwell.pickles import reduced
from chunkwell.read.tables import Layer, Table
from chunkwell.schema import Tensor
from chunkwell_encoders.base import Array, checksum

DISTANCE = "distance"


class Ranked(Layer):
    def __init__(self, parent: Table, rows: Array, distances: Array) -> None:
        self.rows, self.distances = rows, distances
        super().__init__(parent, len(rows), {DISTANCE: Tensor("float64", ())})

    def sources(self, rows: Array) -> Array:
        found: Array = self.rows[rows]
        return found

    def values(self, name: str, rows: Array) -> Array:
        """As `Windowed.values`."""
        found: Array = self.distances[rows]
        return found

    def value(self, name: str, row: int) -> Array:
        return np.array(self.distances[row])

    @property
    def fingerprint(self) -> str:
        # Not of the distances, whose last digits may differ between machines.
        digest = checksum(self.rows.data, checksum(f"ranked {self.parent.fingerprint}".encode()))
        return f"{digest:016x}"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("ranked", self.parent, self.rows, self.distances)
