"""Support for calls that take typed `**options`: checking their names, and documenting them."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack


def check_keywords(
    call: Callable[..., Any], given: Iterable[str], options: Collection[str], error: type[Exception]
) -> None:
    """Raises `error` for a keyword that is not among `options`, and suggests the nearest one."""
    for name in given:
        if name not in options:
            from difflib import get_close_matches

            parameters = inspect.signature(call).parameters.values()
            known = [p.name for p in parameters if p.kind != p.VAR_KEYWORD and p.name != "self"]
            known += options
            close = get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
            caller = call.__qualname__.removesuffix(".__init__")
            raise error(f"{caller}() got an unexpected keyword argument {name!r}; {advice}")


def share_descriptions(source: Any, target: type, names: Collection[str]) -> None:
    """Adds the lines that `source`'s docstring has for these arguments to `target`'s docstring.

    `help()` then shows every option of each call, though each is described in one place only.
    """
    if source.__doc__ and target.__doc__:  # `python -OO` drops them.
        entries = re.findall(r"^(    (\w+): .*\n(?:        .*\n)*)", _cleaned(source), re.M)
        shared = "".join(entry for entry, name in entries if name in names)
        start, heading, rest = _cleaned(target).partition("Args:\n")
        own, _, end = rest.partition("\n\n")
        target.__doc__ = f"{start}{heading}{own}\n{shared}\n{end}"


def _cleaned(documented: Any) -> str:
    return inspect.cleandoc(documented.__doc__)
