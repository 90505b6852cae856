"""The rows of the newest version in version_1.zip."""

import numpy as np

from formats.version_1 import DELETED, ROWS, UPDATED, row


def newest_rows():
    rows = [{**row(n), "n": np.array(n, np.int16)} for n in range(ROWS)]
    rows[UPDATED]["json"] = "updated"
    return [found for n, found in enumerate(rows) if n not in DELETED]
