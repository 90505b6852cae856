"""Checks on arguments that several parts of the API share."""

import operator
import re
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np

from chunkwell.errors import MissingExtraError, UsageError
from chunkwell_encoders.forks import imported

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_MICROSECONDS = {
    "us": 1,
    "µs": 1,
    "μs": 1,
    "ms": 1000,
    "s": 10**6,
    "min": 6 * 10**7,
    "h": 36 * 10**8,
}
_DURATION = re.compile(rf"\s*(\d{{0,20}}\.?\d{{1,20}})\s*({'|'.join(_MICROSECONDS)})\s*")
_NUMBERS_SHOWN = 10
MAX_TIME = 1 << 60
"""The largest magnitude of a time, in microseconds. Sums of a few cannot overflow int64."""

Duration = int | float | str | timedelta | np.timedelta64


def whole_number(name: str, value: Any, least: int = 0) -> int:
    try:
        if not isinstance(value, bool) and (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    raise UsageError(f"{name} is a whole number, at least {least}; found {value!r}")


def byte_count(name: str, value: int | str) -> int:
    """Parses a size: bytes, or text such as "20GB" (powers of 1000) or "8MiB" (powers of 1024)."""
    if not isinstance(value, str):
        return whole_number(name, value, 1)
    if not (match := _SIZE.fullmatch(value)):
        raise UsageError(f'{name} is a number of bytes or a size such as "20GB"; found {value!r}')
    number, prefix, binary = match.groups()
    scale = (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
    return whole_number(name, round(float(number) * scale), 1)


def seconds(name: str, value: float | str | timedelta) -> float:
    """Parses a duration as seconds: a number, a timedelta, or text such as "30m", "12h" or "7d"."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and (
        match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]|(?<=^0))", value)
    ):
        value = float(match[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(match[2], 1)
    if not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f'{name} is seconds, or text with a unit as in "12h"; found {value!r}')
    return value


def microseconds(name: str, value: Duration, least: int = 1) -> int:
    """Parses a duration as whole microseconds: a number, a timedelta, or text such as "50ms"."""
    number: Any = value
    if isinstance(value, timedelta):
        number = value // timedelta(microseconds=1)
    elif isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M"):
        number = (
            value.astype("m8[us]").astype(np.int64) if value == value.astype("m8[us]") else None
        )
    elif isinstance(value, str) and (match := _DURATION.fullmatch(value.lower())):
        whole, _, fraction = match[1].partition(".")
        scaled, rest = divmod(int(whole + fraction) * _MICROSECONDS[match[2]], 10 ** len(fraction))
        number = None if rest else scaled
    elif isinstance(value, float) and value.is_integer():
        number = int(value)
    with suppress(TypeError):
        if not isinstance(value, bool) and least <= (number := operator.index(number)) <= MAX_TIME:
            return int(number)
    raise UsageError(
        f"{name} is a {'positive ' * (least > 0)}duration: a whole number of microseconds, or text "
        f'with us, ms, s, min or h, as in "50ms"; found {value!r:.80}'
    )


def size_text(size: float) -> str:
    for unit in "B", "kB", "MB", "GB", "TB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def import_extra(module: str, extra: str) -> Any:
    try:
        return imported(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the package {error.name}: {install_advice(extra)}"
        ) from error


def install_advice(extra: str) -> str:
    return f'install the [{extra}] extra, with: pip install "chunkwell[{extra}]"'


def number_list(numbers: Any) -> str:
    """Formats an array of row numbers or ids for a message, listing only the first few."""
    more = f" and {len(numbers) - _NUMBERS_SHOWN:,} more" if len(numbers) > _NUMBERS_SHOWN else ""
    return ", ".join(map(str, numbers[:_NUMBERS_SHOWN].tolist())) + more
