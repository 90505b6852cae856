import pickle

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read import derived
from chunkwell.samplers import Mix
from support import assert_same, events, flat, numbered, write

STEPS = {
    "append": lambda view, part: cw.concat([view, part]),
    "prepend": lambda view, part: cw.concat([part, view]),
    "select": lambda view, _: view.select(np.roll(np.arange(len(view)), 1)),
    "keep the last": lambda view, part: cw.concat([view, part]).select(slice(-9, None)),
}
ON_LISTS = {
    "append": lambda rows, part: rows + part,
    "prepend": lambda rows, part: part + rows,
    "select": lambda rows, _: rows[-1:] + rows[:-1],
    "keep the last": lambda rows, part: (rows + part)[-9:],
}


@pytest.fixture
def parts(new_path):
    with (thinned := numbered(new_path(), 9)).writer() as writer:
        writer.delete([0, 4])
    return [thinned, numbered(new_path(), 20).select([17, 11]), thinned.select([])]


def built(step, parts, count):
    view = parts[0]
    for number in range(count):
        view = STEPS[step](view, parts[number % 3])
    return view


@pytest.mark.parametrize("step", STEPS)
def test_views_made_in_a_long_loop_read_pickle_and_resume(parts, step):
    lists = [part["id"][:].tolist() for part in parts]
    view, rows = built(step, parts, 1500), lists[0]
    for number in range(1500):
        rows = ON_LISTS[step](rows, lists[number % 3])
    assert view._table.depth <= 25 and len(getattr(view._table, "parts", ())) < 100
    again = pickle.loads(pickle.dumps(view))
    assert view["id"][:].tolist() == flat(again.stream(999)) == rows
    assert [again[n]["id"] for n in (0, 5, -1)] == [rows[0], rows[5], rows[-1]]
    next(iter(stream := view.stream(2)))
    (resumed := again.stream(999)).load_state_dict(stream.state_dict())
    assert flat(resumed) == rows[2:]


@pytest.mark.parametrize("step", STEPS)
def test_saved_state_is_that_of_plainly_nested_views(parts, step, monkeypatch):
    """The first release nested them, and its states must still load."""
    state = built(step, parts, 70).stream().state_dict()
    monkeypatch.setattr(derived, "_MAX_DEPTH", 999)
    monkeypatch.setattr("chunkwell.read.subsets.concatenated", derived.Joined)
    assert built(step, parts, 70).stream().state_dict() == state


def test_mix_weighs_the_datasets_that_were_given(parts):
    both = cw.concat([cw.concat([parts[0]] * 50), parts[1]])
    assert sorted(flat(both.stream(sampler=Mix([0, 1], 4)))) == [11, 11, 17, 17]


def test_a_flattened_view_reads_no_rows_where_its_first_version_lacks_a_column(new_path):
    windows = write(new_path(), {"e": cw.Events((34, 34, 2))}, [{"e": events(99)}]).windows(
        "e", 900
    )
    view = cw.concat([windows, write(new_path(), windows.schema, windows)]).select([-1])
    for _ in range(100):
        view = view.select([0])
    assert_same(view[[]], windows[[]])
