"""The training loader for torch and Lightning."""

from chunkwell.util.arguments import import_extra

import_extra("torch", "torch")

from chunkwell.torch.causal import CausalCollator  # noqa: E402
from chunkwell.torch.loader import Loader  # noqa: E402

__all__ = ["CausalCollator", "Loader"]
