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
    `input_ids`, `position_ids`, `labels` and `use_cache=False`. Padding and each segment's first
    token get no label. The model must keep segments apart by their `position_ids`.

    Args:
        tokens: the column of token ids. By default "input_ids".
        mask: a column that is 0 for tokens that are not to be learned, such as those of a prompt.
            By default all are learned.

    Raises:
        UsageError: when it is called, the rows lack one of those columns or `position_ids`.
    """

    tokens: str = "input_ids"
    mask: str | None = None

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        tokens, positions = _stacked(rows, self.tokens), _stacked(rows, POSITION_IDS)
        is_learned = positions > 0
        if self.mask is not None:
            is_learned &= _stacked(rows, self.mask, bool)
        return {
            "input_ids": tokens,
            POSITION_IDS: positions,
            "labels": torch.where(is_learned, tokens, _IGNORED),
            "use_cache": False,  # With a cache, transformers lets documents attend to each other.
        }


def _stacked(rows: Sequence[Mapping[str, Any]], name: str, dtype: type = np.int64) -> torch.Tensor:
    if name not in rows[0]:
        raise UsageError(
            f"CausalCollator needs {name!r} in packed rows, but these have {list(rows[0])}. "
            "A Trainer drops columns unless its arguments have remove_unused_columns=False"
        )
    return torch.from_numpy(np.array([row[name] for row in rows], dtype))
