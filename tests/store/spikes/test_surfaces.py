import numpy as np
import pytest
import tonic

import chunkwell as cw
from chunkwell.spikes import TimeSurface
from support import events

SENSOR = (6, 4, 2)


def slowly(source, ends, tau):
    surfaces = np.zeros((len(ends), 2, 4, 6))
    for surface, end in zip(surfaces, ends, strict=True):
        for t, x, y, p in np.sort(source[source["t"] < end], order="t").tolist():
            surface[p, y, x] = np.exp((t - end) / tau)
    return surfaces


@pytest.mark.parametrize("count", [0, 1, 300])
def test_each_cell_decays_from_its_last_event_in_any_order(count):
    source = np.random.default_rng(0).permutation(events(count, SENSOR, 10_000))
    for options, ends in [
        ({"bin_width": "2.5ms", "steps": 4}, [2500, 5000, 7500, 10_000]),
        ({"steps": 2, "end": 6000}, [3000, 6000]),
        ({"end": "10ms"}, [10_000]),
    ]:
        found = TimeSurface(SENSOR, "3ms", start=0, **options)(source)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, slowly(source, ends, 3000), rtol=1e-5)


def test_surfaces_equal_tonics():
    source = events(2000, SENSOR, 100_000)
    tonics = tonic.transforms.ToTimesurface(SENSOR, dt=10_000, tau=3000)(source)
    ours = TimeSurface(SENSOR, 3000, bin_width=10_000)(source)
    assert len(tonics) >= 9
    np.testing.assert_allclose(ours[: len(tonics)], tonics, rtol=1e-5, atol=1e-9)


def test_a_coarser_cell_has_the_latest_of_its_pixels():
    source = events(100, SENSOR)
    fine = TimeSurface(SENSOR, "50ms", steps=3)(source)
    coarse = TimeSurface(SENSOR, "50ms", steps=3, downsample=2, merge_polarities=True)(source)
    np.testing.assert_array_equal(coarse[:, 0], fine.reshape(3, 2, 2, 2, 3, 2).max((1, 3, 5)))


@pytest.mark.parametrize("tau", [None, 0, "slow"])
def test_a_bad_tau_is_named(tau):
    with pytest.raises(cw.UsageError, match="tau"):
        TimeSurface(SENSOR, tau)
