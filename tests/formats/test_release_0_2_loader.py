from chunkwell.torch import Loader
from formats.release_0_2 import start_of
from formats.test_release_0_2 import expected, load, stored  # noqa: F401


def test_a_pickled_loader_gives_the_same_batches():
    loader = load("loader")
    assert isinstance(loader, Loader) and start_of(loader, "volume") == expected("loader")
