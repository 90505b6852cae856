"""The devices that tests run on."""

import numpy as np
import pytest
import torch

from chunkwell.stream.tensors import as_numpy
from chunkwell.torch import Loader
from support import assert_same

GPU = [
    pytest.mark.may_skip,
    pytest.mark.skipif(not torch.cuda.device_count(), reason="it needs a CUDA device"),
]
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])


def on_host(value, device):
    """Returns a batch in NumPy, and checks that each tensor was on `device`."""
    if isinstance(value, torch.Tensor):
        assert value.device.type == device
        return as_numpy(value.cpu())
    if type(value) is dict:
        return {key: on_host(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(on_host(item, device) for item in value)
    assert not isinstance(value, np.ndarray) or value.dtype.names
    return value


def assert_as_streamed(ds, size, device, workers=0, **options):
    """Checks two epochs of a loader against a stream's, and returns the first."""
    loader = Loader(ds, size, workers, device=device, **options)
    stream = ds.stream(size, **options)
    epochs = [list(loader), list(loader)]  # All are kept, so none may be overwritten.
    assert_same(on_host(epochs, device), [list(stream), list(stream)])
    assert loader.stats.skipped_rows == stream.stats.skipped_rows
    return epochs[0]
