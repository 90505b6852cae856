"""The kinds of column, and a dataset's mapping from names to them.

Only the basic kinds are exported here. The others are imported from their own modules.
"""

from chunkwell.schema.checks import checked_schema, known_columns
from chunkwell.schema.column import (
    KINDS_ON_USE,
    Column,
    Mode,
    Traits,
    class_names,
    column_from_json,
    column_to_json,
    numbers_alike,
    read_alike,
    traits_of,
    widened,
    widened_shape,
)
from chunkwell.schema.kinds import Bytes, Json, Label, Tensor, Text

__all__ = [
    "KINDS_ON_USE",
    "Bytes",
    "Column",
    "Json",
    "Label",
    "Mode",
    "Tensor",
    "Text",
    "Traits",
    "checked_schema",
    "class_names",
    "column_from_json",
    "column_to_json",
    "known_columns",
    "numbers_alike",
    "read_alike",
    "traits_of",
    "widened",
    "widened_shape",
]
