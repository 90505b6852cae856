"""The sidebar's counts: the rows of each class, and of each range of a histogram."""

from decimal import Decimal
from functools import partial
from typing import Any

from chunkwell.analysis.classes import class_counts
from chunkwell.analysis.ranges import range_counts, round_edges
from chunkwell.browser.cache import Cache
from chunkwell.browser.selections import Selection
from chunkwell.display.masks import COLOURS
from chunkwell.schema import class_names, traits_of

_COLUMNS_CACHED = 1000


def classes_json(selection: Selection, name: str) -> dict[str, Any]:
    """Lists [name, colour, row count, occurrences] for each class, the commonest first."""
    classes = class_names(selection.source.view.schema[name])
    counted, found = selection.scan(name, partial(class_counts, name=name))
    counts = zip(classes.items(), *(one.tolist() for one in found), strict=True)
    listed = [[label, number % COLOURS, rows, every] for (number, label), rows, every in counts]
    return {
        "classes": sorted(listed, key=lambda one: -one[2]),
        "problems": counted.problems[len(selection.problems) :],
    }


class Histograms:
    """A column's ranges come from its whole source, so that filters do not move them."""

    def __init__(self) -> None:
        self._edges = Cache[list[Decimal]](_COLUMNS_CACHED, lambda _: 1)

    def json(self, selection: Selection, name: str) -> dict[str, Any]:
        """The edges are text, since JavaScript's numbers cannot hold every int64."""
        edges = self._edges_of(selection._replace(rows=None, problems=()), name)
        counted, counts = selection.scan(name, partial(range_counts, name=name, edges=edges))
        is_whole = "float" not in (traits_of(selection.source.view.schema[name]).dtype or "")
        return {
            "edges": [
                format(e.normalize(), "f" if -7 < e.adjusted() < 20 or not e else "g")
                for e in edges
            ],
            "counts": counts,
            "others": counted.length - sum(counts),
            "has_single_values": bool(is_whole and edges and edges[1] - edges[0] == 1),
            "problems": counted.problems[len(selection.problems) :],
        }

    def _edges_of(self, whole: Selection, name: str) -> list[Decimal]:
        if (edges := self._edges.get(key := (whole.source.fingerprint, name))) is not None:
            return edges
        measured, edges = whole.scan(name, partial(round_edges, name=name))
        return edges if measured.problems else self._edges.keep(key, edges)
