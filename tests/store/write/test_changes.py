import pytest

import chunkwell as cw
from support import numbered


def test_racing_appends_and_attrs_both_land(new_path):
    numbered(path := new_path(), 1)
    with cw.open(path).writer() as slow:
        slow.append({"id": 2})
        slow.attrs["slow"] = 1
        with cw.open(path).writer() as fast:
            fast.append({"id": 1})
            fast.attrs["fast"] = 2
    ds = cw.open(path)
    assert (ds[:]["id"].tolist(), ds.attrs) == ([0, 1, 2], {"fast": 2, "slow": 1})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda writer, value: writer.attrs.update(key=value), r"attrs\['key'\]"),
        (lambda writer, value: writer.add_labels("x", value), "label names"),
    ],
)
def test_changes_that_collide_are_refused(new_path, change, cause):
    ds = cw.create(new_path(), {"x": cw.Label([])})
    with pytest.raises(cw.ConflictError, match=cause), ds.writer() as slow:
        change(slow, "slow")
        with ds.writer() as fast:
            change(fast, "fast")
    assert ds.refresh().version == 1


def test_a_writer_that_stays_open_never_overwrites_anothers_attribute(new_path):
    ds = numbered(new_path(), 0)
    with pytest.raises(cw.ConflictError, match="theirs"), ds.writer() as staying:
        with ds.writer() as other:
            other.attrs["theirs"] = 1
        for count in 1, 2:
            staying.attrs["ours"] = count
            staying.commit()
        staying.attrs["theirs"] = 2
    assert ds.refresh().attrs == {"theirs": 1, "ours": 2}
