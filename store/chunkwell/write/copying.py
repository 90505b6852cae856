"""Rows on their way from one dataset to another, as stored and not as decoded.

A decoded row has lost what its values meant: a label is a bare number, and a photo bare pixels.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from chunkwell.read.batch import read_row
from chunkwell.read.scan import each_row
from chunkwell.read.views import View
from chunkwell.schema import Column


class StoredRow(dict[str, Any]):
    """A sample, or None, for each column of `schema`."""

    def __init__(self, schema: Mapping[str, Column], samples: Mapping[str, Any]) -> None:
        super().__init__(samples)
        self.schema = schema


def stored_rows(view: View) -> Iterator[StoredRow]:
    return map(partial(StoredRow, view.schema), each_row(view, dict.fromkeys(view.names, "sample")))


def stored_row(view: View, number: int) -> StoredRow:
    samples = read_row(view.table, number, view.names, dict.fromkeys(view.names, "sample"))
    return StoredRow(view.table.schema, samples)
