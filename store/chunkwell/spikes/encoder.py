"""What lets an encoder stand as a stream's whole `transform`."""

from collections.abc import Mapping
from typing import Any

from chunkwell.errors import UsageError
from chunkwell.schema import Column, traits_of
from chunkwell.stream.transform import PicksColumn


class Encoder(PicksColumn):
    """Takes one column's value, and gives an array with time first."""

    _takes_events = False

    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        suited = [
            name
            for name, kind in schema.items()
            if (traits_of(kind).sensor_size is not None) == self._takes_events
            and traits_of(kind).codec.gives_arrays
            and traits_of(kind).codec.fixed_shape != ()
        ]
        if len(suited) != 1:
            name = type(self).__name__
            raise UsageError(
                f'{name} suits the columns {suited}; name one, as in transform={{"x": {name}(...)}}'
            )
        return {suited[0]: self}
