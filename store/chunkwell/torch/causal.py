"""Turns packed rows into the inputs of a causal language model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from chunkwell.errors import UsageError
from chunkwell.read.packs import POSITION_IDS

_IGNORED = -100  # The label that torch's cross entropy leaves out.


@dataclass(frozen=True)
class CausalCollator:
    """Makes batches of `Dataset.pack` rows for a causal language model of Hugging Face's.

    Pass it as a `Trainer`'s `data_collator`, or as a loader's `collate_fn`. A batch has
    `input_ids`, `position_ids`, `labels` and `use_cache=False`. The labels are the tokens, or the
    rows' own `labels` if they have them. Padding and each segment's first token get no label. The
    model must keep segments apart by their `position_ids`.

    Args:
        tokens: the column of token ids. By default "input_ids".
        mask: a column that is 0 for tokens that are not to be learned, such as those of a prompt.
            By default all are learned.
    """

    tokens: str = "input_ids"
    mask: str | None = None

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Makes one batch.

        Args:
            rows: rows of a packed view.

        Returns:
            The model's keyword arguments, with int64 tensors.

        Raises:
            UsageError: the rows are not packed or lack a named column, or the mask has negative
                values.
        """
        positions, tokens = _stacked(rows, POSITION_IDS), _stacked(rows, self.tokens)
        labels = _stacked(rows, "labels") if "labels" in rows[0] else tokens
        is_learned = positions > 0
        if self.mask is not None:
            mask = _stacked(rows, self.mask, float)
            if (mask < 0).any():
                raise UsageError(
                    f"mask={self.mask!r} has negative values, as labels do; a column named "
                    "'labels' needs no mask="
                )
            is_learned &= mask > 0
        return {
            "input_ids": tokens,
            POSITION_IDS: positions,
            "labels": torch.where(is_learned, labels, _IGNORED),
            "use_cache": False,  # With a cache, transformers lets documents attend to each other.
        }


def _stacked(rows: Sequence[Mapping[str, Any]], name: str, dtype: type = np.int64) -> torch.Tensor:
    if name not in rows[0]:
        raise UsageError(
            f"CausalCollator needs {name!r} in rows of ds.pack(...), but found {list(rows[0])}. "
            "A Trainer drops columns unless its arguments have remove_unused_columns=False"
        )
    values = np.array([row[name] for row in rows])
    if dtype is np.int64 and values.dtype.kind not in "iu":
        raise UsageError(f"CausalCollator needs integers in {name!r}, found {values.dtype}")
    return torch.from_numpy(values.astype(dtype, copy=False))
