"""Encodes the values of a new column."""

import sys
from collections.abc import Generator, Iterator, Sized
from itertools import islice
from typing import Any

from chunkwell.errors import SchemaError
from chunkwell.interchange.frames import (
    check_in_row_order,
    column_values,
    warn_of_json_strings,
)
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples


def given_values(writer: RowWriter, given: Any, total: int) -> Generator[Samples, None, None]:
    """Encodes exactly `total` values for the writer's one column, or raises."""
    (name,), done = writer.columns, 0

    def wrong_length(count: str) -> SchemaError:
        return SchemaError(
            f"column {name!r} was given {count} values, but there are {total:,} rows"
        )

    check_in_row_order(given)
    if not isinstance(values := column_values(given, name), Sized):
        values = islice(values, total + 1)
    elif len(values) != total:
        raise wrong_length(f"{len(values):,}")
    for samples in encoded(writer, values, range(sys.maxsize)):
        if (done := done + len(samples)) > total:
            raise wrong_length(f"over {total:,}")
        yield samples
    if done < total:
        raise wrong_length(f"{done:,}")


def encoded(writer: RowWriter, values: Any, rows: range | Array) -> Iterator[Samples]:
    ((name, column),) = writer.columns.items()
    warn_of_json_strings(values, name, column.kind)
    return writer.encode_all(name, values, rows)
