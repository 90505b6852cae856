"""Runs a query in DuckDB, which can access only the columns that the query names."""

import logging
import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat, takewhile
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as arrow_datasets

from chunkwell.curation.json_survey import JsonSurvey
from chunkwell.curation.macros import define_functions
from chunkwell.curation.statement import TABLE, Statement
from chunkwell.curation.syntax import InvalidQuery
from chunkwell.errors import QueryError, UsageError
from chunkwell.interchange.arrow_scan import Scan
from chunkwell.interchange.arrow_scanner import BatchScanner
from chunkwell.interchange.to_arrow import arrow_column
from chunkwell.read.derivation import derived
from chunkwell.read.derived import selected
from chunkwell.read.tables import Table
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER, View, view_with
from chunkwell.schema import traits_of
from chunkwell.util.pool import Pool
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import delaying_forks

_log = logging.getLogger("chunkwell")
_MAX_CHARACTERS = 1 << 20
_COLUMNS_LISTED = 100
_MEMORY = "1GiB"
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    # With no threads of its own, DuckDB is safe across a fork, and keeps the rows in order.
    "threads": 1,
}
_databases: dict[int, Any] = {}
"""An empty database for each process id. Starting one takes as long as querying a million rows.

A forked child leaves its parent's database open, since closing it could remove files in use.
"""


def queried(names: Sequence[str], text: str, table: Table) -> Table:
    rows = query_rows(view_with(table, names), text)
    return derived(selected(table, rows), partial(queried, names, text), [table], is_rule=True)


def query_rows(view: View, text: str) -> Array:
    """Returns the numbers of the view's rows that match a query, in the query's order."""
    if not isinstance(text, str):
        raise UsageError(
            f"a query is a str of SQL, found {text!r:.80}; for a function, use filter()"
        )
    if len(text) > _MAX_CHARACTERS:
        raise UsageError("the query is past the limit of a million characters; use select(rows=)")
    if os.getpid() not in _databases:
        _databases[os.getpid()] = _new_database(memory_limit=_MEMORY)
    try:
        with suppress(duckdb.OutOfMemoryException):
            return _run_in(_databases[os.getpid()], text, view)
        _log.warning("the query needs over %s of memory, so it runs again with more", _MEMORY)
        with _new_database() as database:
            return _run_in(database, text, view)
    except (InvalidQuery, duckdb.Error, RecursionError) as error:
        if isinstance(error, duckdb.InternalException | duckdb.FatalException):
            _databases.pop(os.getpid(), None)  # It would refuse every later query.
        raise _query_error(error, text, view) from None


def _new_database(**settings: str) -> Any:
    # DuckDB creates this folder only when a sort exceeds its memory limit, and removes it later.
    spill = os.path.join(tempfile.gettempdir(), f"chunkwell-sort-{os.urandom(16).hex()}")
    with delaying_forks:
        database = duckdb.connect(config={**_SETTINGS, **settings, "temp_directory": spill})
        define_functions(database)
        database.execute("SET enable_external_access = false")
        database.execute("SET lock_configuration = true").fetchall()
    return database


def _run_in(database: Any, text: str, view: View) -> Array:
    """Runs the query on a separate thread, since DuckDB would turn Ctrl-C into another error."""
    with database.cursor() as connection, Pool[Array]("query", 1, 1) as pool:
        try:
            pool.submit(_run, connection, text, view)
            pool.wait_unless_cancelled()
            return next(pool.drain())
        finally:
            connection.interrupt()


def _run(connection: Any, text: str, view: View) -> Array:
    statement, sources = Statement(connection, text, view), list[_Source]()

    def register(rows: View, columns: dict[str, str]) -> str:
        """Lets DuckDB read some columns, and returns what to put after FROM."""
        sources.append(source := _Source(rows, columns))
        connection.register(name := f"source_{len(sources)}", source)
        # The limit keeps DuckDB from pushing filters into Arrow, which has other rules.
        return f"(FROM {name} LIMIT {rows.table.length})"

    def register_json(table: Table, column: str) -> str:
        return register(View(table, [column]), {"x": column})

    try:
        sql = statement.sql(JsonSurvey(connection, view.table, register_json))
        connection.execute(f"CREATE TEMP VIEW {TABLE} AS {register(view, statement.columns)}")
        (rows,) = connection.execute(sql).fetchnumpy().values()
    finally:
        for source in sources:
            source.close()
        for source in sources:
            if source.failure:
                raise source.failure
    return np.sort(rows, kind="stable") if statement.needs_sorting else np.asarray(rows)


class _Source(arrow_datasets.Dataset):  # type: ignore[misc]
    """The table that DuckDB reads. Each scan of it gets a fresh stream of batches.

    It subclasses `Dataset` because DuckDB 1 reads any other source through Arrow's threads, which
    outlive the query. Only `schema` and `scanner` work.
    """

    def __init__(self, view: View, columns: dict[str, str]) -> None:
        self._scan = scan = Scan(view.table, list(dict.fromkeys(columns.values())), view.names)
        self._sources, schema = list(columns.values()), view.table.schema
        are_json = {name for name in scan.columns if traits_of(schema[name]).export == "json"}
        self._schema = pa.schema(
            (alias, pa.json_() if name in are_json else scan.schema.field(name).type)
            for alias, name in columns.items()
        )
        self.failure: BaseException | None = None
        """The exception that reading raised, if any. DuckDB would keep only its message."""
        self._streams: list[Generator[Any]] = []

    @property
    def schema(self) -> Any:
        return self._schema

    def scanner(self, **options: Any) -> BatchScanner:
        self._streams.append(batches := self._batches())
        return BatchScanner(self._schema, lambda: batches, **options)

    def close(self) -> None:
        """Stops any streams that were not read to the end."""
        for batches in self._streams:
            batches.close()

    def _batches(self) -> Generator[Any]:
        try:
            with Pool[Any]("scan", 1, 2) as pool:  # Reads ahead while DuckDB works.
                read = pool.map(partial(next, self._scan.batches()), repeat(None))
                for batch in takewhile(lambda batch: batch is not None, read):
                    arrays = list(map(batch.column, self._sources))
                    yield pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        except Exception as error:
            self.failure = error
            raise


def _query_error(error: Exception, text: str, view: View) -> QueryError:
    # Drop the end of DuckDB's message. It quotes our rewritten statement, and suggests names from
    # only the few columns that DuckDB was given.
    cause = str(error).partition("\n\nLINE ")[0].partition("\nCandidate bindings")[0]
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause
    lines = [f"the query {text!r:.300} failed: {cause:.1000}", "The columns are:"]
    lines += [f"  {line}" for line in _column_descriptions(view)]
    if len(view.names) > _COLUMNS_LISTED:
        lines.append(f"  and {len(view.names) - _COLUMNS_LISTED:,} more")
    return QueryError("\n".join(lines))


def _column_descriptions(view: View) -> Iterator[str]:
    """Yields a line for each column, with its name as a query spells it and its type."""
    for name in view.names[:_COLUMNS_LISTED]:
        quoted, traits = name.replace('"', '""'), traits_of(view.table.schema[name])
        item = str(arrow_column(view.table, name).type).replace("item: ", "")
        item = "string" if traits.class_names is not None else item
        yield f'"{quoted}": {"JSON" if traits.export == "json" else item}'
    added = {*view.offered, ROW_NUMBER, ROW_INDEX} - {*view.names}
    yield from (f"{name}: int64" for name in sorted(added, reverse=True))
