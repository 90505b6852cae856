"""Memory for arrays."""

from typing import Any

import numpy as np


def new_memory(size: int, /) -> Any:
    """A writable buffer. The compiled kernel keeps up to 32 MiB of those dropped, to use again."""
    return np.empty(size, np.uint8)
