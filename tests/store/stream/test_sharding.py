from itertools import product

import pytest

from chunkwell.stream.sharding import Sharding


@pytest.mark.parametrize("uneven", ["pad", "drop", "exact"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_take_equal_steps_and_disjoint_shares(uneven, drop_last):
    for length, batch, ranks in product(range(26), (1, 2, 3, 30), (1, 2, 4)):
        shardings = [
            Sharding(length, batch, rank, ranks, uneven, drop_last) for rank in range(ranks)
        ]
        steps = [list(sharding.steps(lambda rows: rows, 0, 0)) for sharding in shardings]
        assert {len(taken) for taken in steps} == {shardings[0].steps_left(0)}
        ends = [0, *(step.end for step in steps[0])]
        assert list(map(shardings[0].position_after, range(len(ends)))) == ends
        by_step = [[step.rows.tolist() for step in same] for same in zip(*steps, strict=True)]
        sizes = [len(share) for shares in by_step for share in shares]
        rows = [row for shares in by_step for share in shares for row in share]
        assert max(sizes, default=0) <= batch
        if drop_last:
            assert rows == list(range(length - length % (batch * ranks)))
        elif uneven == "pad":
            assert rows == [row % length for row in range(length + -length % ranks)]
        else:
            assert rows == list(range(length - (length % ranks if uneven == "drop" else 0)))
        if 0 in sizes:
            assert uneven == "exact" and (batch == 1 or length < ranks)
        for done, step in enumerate(steps[0], 1):
            resumed = shardings[0].steps(lambda rows: rows, 0, step.end)
            assert [s.rows.tolist() for s in resumed] == [s.rows.tolist() for s in steps[0][done:]]
