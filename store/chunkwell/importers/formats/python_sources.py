"""Any Python dataset or iterable, with a function that makes rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import Input, Plan, Row
from chunkwell.read.scan import each_row
from chunkwell.read.views import Handle, View, view_of
from chunkwell.schema import Column, Events, Mask, Tensor, plain_kind, traits_of
from chunkwell.write.copying import stored_row

_SURVEYED_ITEMS = 1000


def plan_objects(source: Any, fn: Callable[[Any], Any] | None, given: Mapping[str, Column]) -> Plan:
    """Unless `given` covers the first row, surveys all of an indexable source, or else a start."""
    indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    indexable &= "IterableDataset" not in [kind.__name__ for kind in type(source).__mro__]
    if isinstance(source, Mapping) or not (indexable or isinstance(source, Iterable)):
        raise InputError(
            f"expected a path, or rows to iterate or index; found {type(source).__name__}"
        )

    def to_row(item: Any) -> Row | None:
        row = item if fn is None else fn(item)
        if row is not None and not isinstance(row, Mapping):
            raise InputError(
                f"a row is a dict, found {type(row).__name__}; pass a function that makes one"
            )
        return row

    if indexable:
        count = len(source)

        def inputs() -> Iterable[Input]:
            return (
                (f"item {n} of {count}", partial(lambda n: to_row(source[n]), n))
                for n in range(count)
            )

        first = next(_rows(inputs()), {})
        if first.keys() <= given.keys():
            schema = dict(given)
        else:
            schema, _ = infer_schema(_rows(inputs()), True, given)
        return Plan(f"{count:,} items", schema, count, inputs, parallel=False)

    numbered: Iterator[Input] = (
        (f"item {n}", partial(to_row, item)) for n, item in enumerate(source)
    )
    # Made now and kept, since an iterable can be gone through only once.
    head = [(name, _settled(make)) for name, make in islice(numbered, 1)]
    if not next(_rows(head), {"": 0}).keys() <= given.keys():
        head += [(name, _settled(make)) for name, make in islice(numbered, _SURVEYED_ITEMS - 1)]
    schema, _ = infer_schema(_rows(head), False, given)
    every = chain(head, numbered)
    return Plan("an iterable", schema, None, lambda: every, parallel=False)


def plan_dataset(source: Handle, given: Mapping[str, Column]) -> Plan:
    """Another Chunkwell dataset. What a survey of its values could not tell keeps its kind."""
    view = view_of(source)
    kept = {
        name: kind
        for name, kind in view.schema.items()
        if (traits := traits_of(kind)).class_names is not None
        or traits.export in ("image", "frames")
        or traits.tile_kind
        or plain_kind(kind) is not kind
    }
    for name, kind in view.schema.items():
        if sensor := traits_of(kind).sensor_size:  # No time_unit, as they are read in microseconds.
            kept[name] = Events(sensor, nullable=kind.nullable)
    schema = {**kept, **given}
    if others := [name for name in view.names if name not in schema]:
        schema, _ = infer_schema(each_row(View(view.table, others)), True, schema)
        for name in schema.keys() & others:
            # A mask takes the shape that was found, which decides whether it batches as one array.
            if isinstance(kind := view.schema[name], Mask) and isinstance(
                found := schema[name], Tensor
            ):
                schema[name] = replace(kind, shape=found.shape, nullable=found.nullable)
    if len(given) < len(schema):
        schema = {name: schema[name] for name in [*view.names, *given] if name in schema}
    count = view.table.length

    def inputs() -> Iterable[Input]:
        return ((f"item {n} of {count}", partial(stored_row, view, n)) for n in range(count))

    return Plan(f"{count:,} items", schema, count, inputs, parallel=False)


def _settled(make: Callable[[], Row | None]) -> Callable[[], Row | None]:
    """Calls now, and copies: a generator may reuse its buffers."""
    try:
        row = deepcopy(make())
    except Exception as error:
        return partial(_raise, error)
    return lambda: row


def _raise(error: Exception) -> None:
    raise error


def _rows(inputs: Iterable[Input]) -> Iterator[Row]:
    for _, make in inputs:
        with suppress(Exception):  # The import reports it in its turn.
            if (row := make()) is not None:
                yield row
