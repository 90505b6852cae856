from importlib import metadata

import pytest
import torch

import chunkwell as cw
from chunkwell.torch import Loader
from chunkwell.torch.device import nvjpeg
from devices import GPU
from support import flat


@pytest.mark.parametrize("device", ["gpu", "mps", "meta", 1.5, "cuda:x"])
def test_other_devices_are_refused(mixed, device):
    with pytest.raises(cw.UsageError, match='device is "cuda", a GPU such as'):
        Loader(mixed, device=device)


@pytest.mark.parametrize("device", ["cuda", 0, torch.device("cuda", 0)])
def test_without_cuda_asking_for_it_is_an_error(mixed, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(cw.UsageError, match="there is no CUDA device"):
        Loader(mixed, device=device)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_gpu_decode_needs_a_gpu(mixed, device):
    with pytest.raises(cw.UsageError, match='gpu_decode=True needs device="cuda"'):
        Loader(mixed, device=device, gpu_decode=True)
    assert flat(Loader(mixed, 60, device=device, gpu_decode=False)) == list(range(60))


def test_gpu_decode_needs_the_extra(mixed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(nvjpeg, "distribution", lambda _: metadata.distribution("not-installed"))
    with pytest.raises(cw.MissingExtraError, match=r"chunkwell\[cuda\]"):
        Loader(mixed, device="cuda", gpu_decode=True)
    with pytest.raises(cw.UsageError, match="the last GPU is cuda:0"):
        Loader(mixed, device="cuda:1")


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=GPU)])
def test_gpu_decode_needs_photos_to_decode(mixed, device):
    with pytest.raises(cw.UsageError, match="needs a crop="):
        next(iter(Loader(mixed, device=device, gpu_decode=True)))
