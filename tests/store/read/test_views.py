import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, numbered, write


def test_select_filter_and_concat_compose(mixed, rows):
    seen = set()

    def even(row):
        seen.update(row)
        return row["id"] % 2 == 0

    view = mixed.filter(even, columns=["id"]).select([3, 0, -1], columns=["json", "id"])
    both = cw.concat([view, mixed.select([1], ["id", "json"]), view.select([])])
    assert seen == {"id"}
    assert_same(list(both), [{"json": rows[n]["json"], "id": rows[n]["id"]} for n in (6, 0, 58, 1)])
    with pytest.raises(KeyError):
        view["image"]


def test_a_view_does_not_follow_the_array_it_was_made_from(mixed):
    view = mixed.select(picks := np.array([4, 2]))
    picks[:] = 0
    assert view["id"][:].tolist() == [4, 2]


def test_split_is_disjoint_whole_and_seeded(new_path):
    ds = numbered(new_path(), 101)
    parts = [part[:]["id"].tolist() for part in ds.split(0.7, 0.2, 0.1, seed=1)]
    assert list(map(len, parts)) == [71, 20, 10]
    assert sorted(number for part in parts for number in part) == list(range(101))
    assert ds.split(71, 20, 10, seed=1)[2][:]["id"].tolist() == parts[2]
    assert ds.split(71, 20, 10, seed=2)[2][:]["id"].tolist() != parts[2]
    with pytest.raises(ValueError, match="add up to 1"):
        ds.split(0.5, 0.4)


def test_concat_refuses_label_names_that_differ(new_path):
    a, b = (write(new_path(), {"x": cw.Label(list(names))}, []) for names in ("ab", "ba"))
    with pytest.raises(cw.SchemaError, match="column 'x' differs"):
        cw.concat([a, b])


@pytest.mark.parametrize("names", ["a", "abc", "ac", "c"])
def test_concat_refuses_other_columns(new_path, names):
    both = [write(new_path(), dict.fromkeys(some, cw.Text()), []) for some in ("ab", names)]
    with pytest.raises(cw.SchemaError, match="dataset 1 has columns"):
        cw.concat(both)


def test_a_failing_filter_names_its_row(mixed):
    with pytest.raises(ZeroDivisionError, match="row 7: the filter"):
        mixed.filter(lambda row: 1 / (int(row["id"]) - 7), "id")
