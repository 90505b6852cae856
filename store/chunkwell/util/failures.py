"""Reports an exception from a user's code with its row number, even across processes."""

import pickle
import traceback
from contextlib import suppress
from typing import NamedTuple

from chunkwell.errors import TransformError


def _with_message(kind: type[BaseException] | None, message: str) -> BaseException:
    """Returns a `kind` exception with this message, so that the user's `except` still matches.

    Falls back to `TransformError` if that type cannot carry the message, or is StopIteration.
    """
    if kind is not None and not issubclass(kind, StopIteration):
        with suppress(Exception):
            error = kind(_Verbatim(message) if issubclass(kind, KeyError) else message)
            if message in str(error):
                return error
    return TransformError(message)


class _Verbatim(str):
    """A str whose repr has no quotes or escapes, since KeyError shows its argument's repr."""

    def __repr__(self) -> str:
        return str(self)


def error_for_row(error: Exception, row: int, what: str = "the transform") -> BaseException:
    failure = _with_message(
        type(error), f"row {row}: {what} raised {type(error).__name__}: {error}"
    )
    failure.__cause__ = error
    return failure


class Failure(NamedTuple):
    """An exception's pickled type and its text, for sending to another process.

    The exception object itself may not survive pickling.
    """

    kind: bytes
    message: str

    @classmethod
    def of(cls, error: Exception, where: str) -> "Failure":
        kind, message = b"", str(error)
        with suppress(Exception):
            kind = pickle.dumps(type(error))
        if error.__traceback__ is not None:
            trace = "".join(traceback.format_exception(error))
            message += f"\n\nOriginal traceback, in {where}:\n{trace}"
        return cls(kind, message)

    def error(self) -> BaseException:
        kind = None
        with suppress(Exception):
            kind = pickle.loads(self.kind)
        return _with_message(kind, self.message)
