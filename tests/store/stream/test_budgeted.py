import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import write

SCHEMA = {"id": cw.Tensor("int64", ()), "tokens": cw.Tensor("int32", (None,))}
LENGTHS = np.random.default_rng(0).lognormal(3, 1, 400).astype(int).clip(0, 100)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    tokens = [np.full(size, at) for at, size in enumerate(LENGTHS)]
    columns = {"id": range(len(LENGTHS)), "tokens": tokens}
    return write(tmp_path_factory.mktemp("budgeted") / "ds", SCHEMA, columns)


def ranks(ds, count, budget=200, most=16, **options):
    sampler = cw.samplers.Bucketed("tokens", max_elements=budget)
    options |= {"sampler": sampler, "world_size": count, "columns": "id"}
    return [ds.stream(most, rank=rank, **options) for rank in range(count)]


def epoch(streams):
    """Each step's batches, as lists of ids."""
    found = [[batch["id"].tolist() for batch in stream] for stream in streams]
    return list(zip(*found, strict=True))


def rows_in(steps):
    return [row for step in steps for batch in step for row in batch]


@given(
    st.integers(0, 400),
    st.integers(1, 7),
    st.sampled_from([100, 255, 256, 900, 10**30]),
    st.sampled_from([1, 3, 16, 999]),
    st.sampled_from(["pad", "exact", "drop"]),
    st.integers(0, 6),
)
def test_batches_fit_and_ranks_agree_and_resume(ds, count, world, budget, most, uneven, left):
    make = lambda: ranks(ds.select(slice(count)), world, budget, most, uneven=uneven)  # noqa: E731
    streams = make()
    for _ in range(2):
        steps = epoch(streams)
        assert {len(steps)} == {len(one) for one in streams}
        for batch in (batch for step in steps for batch in step):
            assert len(batch) <= most and len(batch) * LENGTHS[batch].max(initial=0) <= budget
            assert batch or uneven == "exact"
        rows, can_divide = rows_in(steps), len(steps) * world <= count
        assert len({*rows}) == count or uneven == "drop"
        assert len({*rows}) == len(rows) or (uneven == "pad" and not can_divide)
    if (done := len(steps) - left) > 0 and left:
        (stopped := make()[0]).set_epoch(1)
        assert len(list(zip(range(done), stopped, strict=False))) == done
        for one in (resumed := make()):
            one.load_state_dict(stopped.state_dict())
        assert epoch(resumed) == steps[done:]


@pytest.mark.parametrize(("world", "most"), [(3, 16), (1, 5), (4, 64)])
def test_an_epoch_resumes_with_other_ranks_and_batch_sizes(ds, world, most):
    streams = ranks(ds, 2)
    loops = list(map(iter, streams))
    seen = [row for _ in range(5) for loop in loops for row in next(loop)["id"].tolist()]
    for one in (resumed := ranks(ds, world, most=most)):
        one.load_state_dict(streams[0].state_dict())
    steps = epoch(resumed)
    assert sorted(seen + rows_in(steps)) == list(range(len(ds)))
    assert max(len(batch) for step in steps for batch in step) <= most
    assert len(epoch(resumed)) == len(resumed[0])


def test_batches_are_full_and_change_with_the_epoch(ds):
    stream = ds.stream(999, sampler=cw.samplers.Bucketed("tokens", max_elements=200), pad="tokens")
    first, second = list(stream), list(stream)
    assert sum(batch["tokens"].size for batch in first) < 1.15 * LENGTHS.sum()
    assert len(first) < 1.25 * LENGTHS.sum() / 200
    for batch in first:
        assert batch["tokens_lengths"].tolist() == LENGTHS[batch["id"]].tolist()
    groups = [{frozenset(batch["id"].tolist()) for batch in one} for one in (first, second)]
    assert len(groups[0] & groups[1]) < len(first) / 4


def test_a_row_over_the_budget_is_refused_at_once(ds):
    with pytest.raises(
        cw.UsageError, match=f"'tokens', row {(LENGTHS > 99).argmax()} has length 100"
    ):
        ranks(ds, 1, 99)


def test_a_budget_for_batches_of_one_row_is_logged(ds, caplog):
    assert len(ranks(ds, 1, most=1)[0]) == len(ds)
    assert "max_elements= has no effect" in caplog.text
