"""Works around two modules of lava-nc 0.10 that fail to import in an ordinary training program.

When Lava compiles a Process, it executes every file in that Process's folder again. So importing
this module must have no side effects, and the work is done in a function.
"""

import dataclasses
import multiprocessing
from importlib import import_module
from typing import Any
from unittest.mock import patch

from chunkwell.errors import MissingExtraError


def import_lava() -> None:
    dataclass, set_start_method = dataclasses.dataclass, multiprocessing.set_start_method

    def hashable_where_needed(cls: Any = None, /, **options: Any) -> Any:
        # Lava uses an instance as a dataclass field's default, which must be hashable from 3.11 on.
        if getattr(cls, "__name__", "") == "ByteEncoder":
            options["unsafe_hash"] = True
        return dataclass(cls, **options)

    def set_unless_set(method: str) -> None:
        # Setting the start method twice raises, and any DataLoader with workers has already set it.
        if multiprocessing.get_start_method(allow_none=True) is None:
            set_start_method(method)

    try:
        with (
            patch.object(dataclasses, "dataclass", hashable_where_needed),
            patch.object(multiprocessing, "set_start_method", set_unless_set),
        ):
            import_module("lava.magma.core.process.process")
            import_module("lava.magma.runtime.message_infrastructure.multiprocessing")
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"chunkwell.lava needs the package {error.name}. On Python 3.10, install Chunkwell "
            "with its [lava] extra. On later ones, install that extra and then run: pip install "
            "--no-deps --ignore-requires-python lava-nc==0.10.0"
        ) from error
