"""Progress bars."""

from typing import Any

from chunkwell_encoders.forks import delaying_forks


def progress_bar(
    show: bool | None,
    title: str,
    total: int | None,
    unit: str,
    done: int = 0,
    is_often_quick: bool = False,
) -> Any:
    """Returns a tqdm bar. With `show=None` it appears only on a terminal.

    For work that `is_often_quick`, it then also waits a second before it appears.
    """
    with delaying_forks:
        from tqdm import tqdm  # Slow to import.

    class Bar(tqdm):  # type: ignore[type-arg]
        # tqdm's monitor thread would outlive the bar.
        monitor_interval = 0

    return Bar(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit in ("B", "pair"),
        disable=None if show is None else not show,
        delay=1 if is_often_quick and show is None else 0,
    )
