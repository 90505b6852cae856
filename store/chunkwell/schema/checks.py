"""Checks on a schema, and on the names that users pick from one."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from chunkwell.errors import ColumnError, SchemaError
from chunkwell.schema.column import Column, traits_of
from chunkwell_encoders.base import Refused
from chunkwell_encoders.limits import MAX_COLUMNS

if TYPE_CHECKING:
    from chunkwell_encoders.codecs.tiled import TiledCodec


def checked_schema(schema: Any) -> dict[str, Column]:
    if not isinstance(schema, Mapping) or not schema:
        raise SchemaError('a schema maps names to columns, as in {"x": cw.Tensor("float32")}')
    if len(schema) > MAX_COLUMNS:
        raise SchemaError(f"{len(schema):,} columns are more than the limit of {MAX_COLUMNS:,}")
    for name, kind in schema.items():
        if not isinstance(name, str) or not name:
            raise SchemaError(f"a column's name is a str that is not empty, found {name!r}")
        if not isinstance(kind, Column):
            is_class = isinstance(kind, type) and issubclass(kind, Column)
            hint = f"; call it: {kind.__name__}()" if is_class else ""
            raise SchemaError(f"column {name!r} is {kind!r}, not a kind such as cw.Json(){hint}")
        if traits_of(kind).tile_kind:
            try:
                cast("TiledCodec", traits_of(kind).codec).check_rank(None)
            except Refused as error:
                raise SchemaError(f"column {name!r}: {error}") from None
    return dict(schema)


def known_columns(names: str | Iterable[str], schema: Mapping[str, Column]) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats. Raises for one that the schema lacks."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str) or name not in schema:
            raise ColumnError(f"there is no column {name!r}; the columns are {list(schema)!r:.400}")
    return tuple(dict.fromkeys(listed))
