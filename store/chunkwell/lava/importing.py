"""Imports the two modules of lava-nc 0.10 that fail in an ordinary training program.

Lava executes every file beside a Process again when it compiles, so importing one has no effects.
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
        # Python 3.11 refuses an unhashable default, which is what Lava uses this class as.
        if getattr(cls, "__name__", "") == "ByteEncoder":
            options["unsafe_hash"] = True
        return dataclass(cls, **options)

    def set_unless_set(method: str) -> None:
        # Setting it twice raises, and any DataLoader with workers has set it.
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
