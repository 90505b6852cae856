import numpy as np
import pytest

import chunkwell as cw
from chunkwell.spikes import Delta, Latency, Rate
from support import assert_same, write


def test_rate_follows_the_values():
    spikes = Rate(4000, maximum=255)(np.array([0, 51, 255], np.uint8))
    assert spikes.shape == (4000, 3) and spikes.mean(0) == pytest.approx([0, 0.2, 1], abs=0.02)
    assert spikes[:, 2].all() and not spikes[:, 0].any()


def test_rate_is_seeded_per_row(new_path):
    ds = write(new_path(), {"x": cw.Tensor("float32", (64,))}, {"x": np.full((4, 64), 0.5)})

    def spikes(size, **options):
        return np.concatenate([b["x"] for b in ds.stream(size, transform=Rate(3), **options)])

    assert_same(spikes(4), spikes(1, threads=2))
    assert len({row.tobytes() for row in [*spikes(4), *spikes(4, seed=1)]}) == 8
    assert_same(Rate(3)(ds[0]["x"]), Rate(3)(ds[0]["x"]))


def test_latency_spikes_once_and_earlier_for_more():
    expected = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]], np.uint8)
    assert_same(Latency(3)([1, 0.5, 0.01, 0]), expected)


def test_delta_follows_a_slow_drift_both_ways():
    series = np.array([5, 6, 7, 8, 9, 2, 2], np.uint8)
    assert Delta(2)(series).tolist() == [0, 0, 1, 0, 1, -1, 0]
    assert Delta(2)(np.stack([series, series * 0], 1))[:, 0].tolist() == [0, 0, 1, 0, 1, -1, 0]


@pytest.mark.parametrize("encoder", [Rate(3), Latency(3)])
@pytest.mark.parametrize("value", [[1.5], [-0.1], [np.nan]])
def test_nothing_is_clipped(encoder, value):
    with pytest.raises(ValueError, match=r"from 0 to 1|NaN"):
        encoder(value)


def test_an_encoder_does_not_guess_between_columns(mixed):
    with pytest.raises(ValueError, match="name one"):
        mixed.stream(transform=Rate(3))
