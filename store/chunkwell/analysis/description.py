"""What `describe` returns, and how it prints."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkwell.analysis.tallies import Figures
from chunkwell.errors import UsageError

_BARS, _BINS = " ▁▂▃▄▅▆▇█", 16
_PLACES_SHOWN, _CLASSES_SHOWN, _NAME_CHARACTERS = 8, 10, 50
_HEADINGS = "mean", "std", "min", "25%", "50%", "75%", "max"


class Description:
    """The statistics of one column, from `Dataset.describe`. It prints as a small table.

    A figure is a number for scalars, masks and arrays whose last axis varies. Otherwise it is an
    array, with an entry for each channel or each place on the last axis. Figures are in stored
    units and over all elements but NaN. They are None for a kind that does not hold real numbers.

    Attributes:
        column: the column's name.
        count: the number of rows that have a value.
        nulls: the number of rows that have None.
        nans: a figure: the number of elements that are NaN.
        mean: a figure, computed in float64.
        std: a figure: the standard deviation of the population.
        min: a figure: the least element.
        max: a figure: the greatest element.
        dtype: the name of the elements' dtype, or None.
        quantile_error: 0 if quantiles are exact. Otherwise, 999 times in 1,000, `quantile(q)` lies
            between the true quantiles of `q` minus and plus this.
        classes: for `Label` and `Labels`, how often each class occurs, by name. The same for
            `Text` with up to 1,000 different values, of up to 200 bytes. Otherwise None.
        sizes: a `Description` of each size that the kind has: "length", "height" and "width";
            "duration", in microseconds, for whole video and sound files; or "bytes" for text, JSON
            and bytes.
    """

    column: str
    count: int
    nulls: int
    nans: Any
    mean: Any
    std: Any
    min: Any
    max: Any
    dtype: str | None
    quantile_error: float
    classes: dict[str, int] | None
    sizes: "dict[str, Description]"

    def __init__(
        self,
        column: str,
        count: int,
        nulls: int,
        dtype: str | None = None,
        figures: Figures | None = None,
        has_places: bool = False,
    ) -> None:
        self.column, self.count, self.nulls, self.dtype = column, count, nulls, dtype
        self._figures, self._has_places = figures, has_places
        self.classes, self.sizes = None, {}
        self.quantile_error = figures.rank_error if figures else 0.0
        shown = (
            [one.copy() if has_places else one.item() for one in figures[1:6]] if figures else ()
        )
        self.nans, self.mean, self.std, self.min, self.max = shown or [None] * 5

    def quantile(self, q: float | Sequence[float]) -> Any:
        """Gives quantiles of all the elements, as `np.nanquantile` does. See `quantile_error`.

        Args:
            q: a share from 0 to 1, such as 0.5 for the median, or a list of them.

        Returns:
            A figure, or for a list an array with a figure for each share.

        Raises:
            UsageError: `q` is outside 0 to 1, or the column has no figures.
        """
        if self._figures is None:
            hint = "".join(f"; try .sizes[{name!r}].quantile()" for name in list(self.sizes)[:1])
            raise UsageError(f"column {self.column!r} holds no real numbers{hint}")
        shares = np.array(np.nan)
        with suppress(TypeError, ValueError):
            shares = np.array(q, np.float64)
        if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
            raise UsageError(f"q is a share from 0 to 1, or a list of them; found {q!r:.80}")
        found = self._figures.quantiles(shares.reshape(-1)).T
        found = found if self._has_places else found[:, 0]
        return found if shares.ndim else found[0] if self._has_places else found.item()

    def __repr__(self) -> str:
        nans = 0 if self._figures is None else self._figures.nans.sum()
        facts = [f"{self.count:,} value{'s' * (self.count != 1)}", f"{self.nulls:,} missing"]
        lines = [f"{self.column}: {', '.join(facts + [f'{nans:,} NaN'] * bool(nans))}"]
        table = _figure_lines(self.dtype or "", self._figures, self._has_places)
        for name, size in self.sizes.items():
            table += _figure_lines(name, size._figures, False)
        lines += _aligned([["", *_HEADINGS, ""], *table]) if table else ()
        if (places := len(self._figures.mean) if self._figures else 0) > _PLACES_SHOWN:
            lines.append(f"  and {places - _PLACES_SHOWN:,} more places")
        if error := max([one.quantile_error for one in (self, *self.sizes.values())]):
            percent = np.format_float_positional(100 * error, 2, fractional=False, trim="-")
            lines.append(f"  quantiles are within {percent}% in rank")
        return "\n".join(lines + _class_lines(self.classes or {}))


def _figure_lines(name: str, figures: Figures | None, has_places: bool) -> list[list[str]]:
    if figures is None or not figures.counts.any():
        return []
    lines = []
    for place in range(min(len(figures.mean), _PLACES_SHOWN)):
        own = figures.of_place(place)
        quartiles = own.quantiles(np.array([0.25, 0.5, 0.75]))[0]
        numbers = own.mean[0], own.std[0], own.least[0], *quartiles, own.most[0]
        label = f"{name}[{place}]" if has_places else name
        lines.append([label, *(_short(one.item()) for one in numbers), _bars(own.histogram(_BINS))])
    return lines


def _class_lines(classes: dict[str, int]) -> list[str]:
    commonest = sorted(classes.items(), key=lambda item: -item[1])[:_CLASSES_SHOWN]
    most = max([1, *classes.values()])
    table = [[_one_line(name), f"{n:,}", "█" * -(-_BINS * n // most)] for name, n in commonest]
    more, unused = len(classes) - len(commonest), sum(not n for n in classes.values())
    rest = f"  and {more:,} more" + f", of which {min(unused, more):,} never occur" * bool(unused)
    return _aligned(table) + [rest] * bool(more)


def _one_line(name: str) -> str:
    return " ".join(name[:_NAME_CHARACTERS].splitlines()) + "…" * (len(name) > _NAME_CHARACTERS)


def _short(number: float) -> str:
    return f"{number:,.0f}" if 9999.5 <= abs(number) < 1e9 else f"{number:.4g}"


def _bars(counts: Any) -> str:
    heights = np.ceil(counts / max(counts.max(), 1) * (len(_BARS) - 1)).astype(int)
    return "".join(_BARS[height] for height in heights)


def _aligned(table: list[list[str]]) -> list[str]:
    """Aligns the first and the last cell of each line left, and the others right."""
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), last]).rstrip()
        for first, *cells, last in table
    ]
