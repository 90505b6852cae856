"""The per-sample and per-byte loops: the C extension if it loads, else the Python reference."""

import os
from typing import TYPE_CHECKING

from chunkwell_encoders.kernels.linking import load_compiled

WHY_REFERENCE = ""
"""Why the reference is in use. Empty if the compiled kernels are in use."""

if os.environ.get("CHUNKWELL_KERNELS") == "0":
    WHY_REFERENCE = "CHUNKWELL_KERNELS=0"
else:
    try:
        load_compiled()
    except ImportError as error:
        WHY_REFERENCE = "the C extension was not built: install again where there is a C compiler"
        if not isinstance(error, ModuleNotFoundError):
            WHY_REFERENCE = f"the C extension does not load: {error}"

if TYPE_CHECKING or WHY_REFERENCE:
    from chunkwell_encoders.kernels.reference import *  # noqa: F403
else:
    from chunkwell_encoders.kernels._compiled import *  # noqa: F403
