import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkwell_encoders.base import checksum
from chunkwell_encoders.format.samples import NO_SAMPLE, Samples

SHAPES = st.sampled_from([(), (0,), (3,), (70_000,), (2, 0), (1, 2, 3)])
FORMS = [
    st.tuples(st.binary(max_size=5), SHAPES) | st.just(NO_SAMPLE),
    st.tuples(st.binary(min_size=2, max_size=2), st.just(())) | st.just(NO_SAMPLE),
    st.tuples(st.binary(max_size=2), st.tuples(st.integers(0, 2))) | st.just(NO_SAMPLE),
]
LISTS = st.one_of([st.lists(form, max_size=12) for form in FORMS])


@given(LISTS, LISTS, st.randoms())
def test_a_run_behaves_as_the_list_of_its_samples(first, second, rng):
    run, every = Samples.join([Samples.of(first), Samples.of(second)]), first + second
    assert list(run) == list(pickle.loads(pickle.dumps(run))) == every
    start, stop = sorted(rng.randint(0, len(every)) for _ in range(2))
    assert list(run.cut(start, stop)) == every[start:stop]
    places = [rng.randrange(len(every)) for _ in every]
    taken = run.take(np.array(places, int))
    assert list(taken) == [every[at] for at in places]
    assert run.differ(taken).tolist() == [every[at] != every[n] for n, at in enumerate(places)]
    assert list(run.without_nones().spread(run.present)) == every
    chosen = sorted(rng.sample(range(len(every)), len(first)))
    for at, sample in zip(chosen, first, strict=True):
        every[at] = sample
    assert list(run.replaced(np.array(chosen, int), Samples.of(first))) == every


@given(LISTS, st.integers(0, 2**64 - 1))
def test_digests_are_those_that_stored_ledgers_hold(samples, seed):
    expected = [
        0 if shape is None else checksum(data, checksum(b"%a" % (shape,), seed) if shape else seed)
        for data, shape in samples
    ]
    assert Samples.of(samples).digests(seed).tolist() == expected


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 2)])
def test_the_rows_of_an_array_are_samples(shape):
    array = np.random.default_rng(0).random((9, *shape), np.float32)[::2]
    run, rows = Samples.stacked(array), [(row.tobytes(), shape) for row in array]
    assert list(run) == rows and run.pattern() == shape
    assert list(run.cut(1, 4).take(np.array([2, 0]))) == [rows[3], rows[1]]
    assert run.digests(7).tolist() == Samples.of(rows).digests(7).tolist()
    assert list(run.cut(0, 1).spread(np.array([False, True]))) == [NO_SAMPLE, rows[0]]
