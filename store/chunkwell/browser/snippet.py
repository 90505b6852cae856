"""Writes the Python code that selects the marked rows by their ids."""

import textwrap
from contextlib import suppress
from typing import Any

from chunkwell.browser.sources import Browsable
from chunkwell.errors import ChunkwellError
from chunkwell.read.tables import Snapshot, time_ranges
from chunkwell.versions.branch import MAIN, branch_of
from chunkwell.versions.tagging import Bookmark
from chunkwell_encoders.base import Array


def selecting_code(source: Browsable, rows: Array) -> str:
    """The code sets `marked`. For parts of rows, that has the rows that they are cut from."""
    lines, views = [f"# Marked in {source.label}", "import chunkwell as cw", ""], []
    routes = source.view.table.route(rows)
    for number, route in enumerate(routes, 1):
        ids, suffix = route.snapshot.ids.of_stored(route.rows), f"_{number}" * (len(routes) > 1)
        lines.append(_assignment(f"ids{suffix}", list(dict.fromkeys(ids.tolist()))))
        if route.windows:
            spans = zip(ids.tolist(), time_ranges(route), strict=True)
            lines.append("# Each marked window: the id of its row, its start and its end.")
            windows = [(row, times.low, times.high + 1) for row, times in spans]
            lines.append(_assignment(f"windows{suffix}", windows))
        views.append(f"{_opening(route.snapshot, ids, source.is_pinned)}.select(ids=ids{suffix})")
    if len(views) == 1:
        return "\n".join([*lines, f"marked = {views[0]}"])
    shared = [name for name in source.view.names if all(name in r.snapshot.schema for r in routes)]
    parts = [f"    {view}.select(columns={shared!r})," for view in views]
    return "\n".join([*lines, "marked = cw.concat([", *parts, "])"])


def _opening(version: Snapshot, ids: Array, is_pinned: bool) -> str:
    """Opens the branch's newest version if that will do, since gc never removes it."""
    branch = Bookmark.of(version.storage, version.manifest.version).branch
    number = f", {version.manifest.version}"
    with suppress(ChunkwellError):
        if not is_pinned and (version.newest().ids.rows_of(ids) >= 0).all():
            branch, number = branch_of(version.storage), ""
    return f"cw.open({version.location!r}{number}{f', branch={branch.name!r}' * (branch != MAIN)})"


def _assignment(name: str, values: list[Any]) -> str:
    return textwrap.fill(f"{name} = {values}", 88, subsequent_indent=" " * (len(name) + 4))
