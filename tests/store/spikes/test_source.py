import numpy as np
import pytest

import chunkwell as cw
from chunkwell.spikes import SpikeDataset
from support import assert_same, noise, write

X = noise(3, 4, 2, 5)


@pytest.fixture
def ds(new_path):
    columns = {
        "x": (cw.Tensor("uint8"), X),
        "y": (cw.Tensor("int8", ()), [7, 8, 9]),
        "one hot": (cw.Tensor("float32"), np.eye(3)),
        "text": (cw.Text(), list("abc")),
        "gap": (cw.Label(["a"], nullable=True), [0, None, 0]),
        "uneven": (cw.Tensor("uint8"), [X[0], X[1], X[2, 1:]]),
    }
    schema, values = ({name: pair[part] for name, pair in columns.items()} for part in (0, 1))
    return write(new_path(), schema, values)


def test_samples_have_time_last_and_labels_that_lava_takes(ds):
    spikes = SpikeDataset(ds, "x", label="y")
    assert spikes.steps == 4
    assert_same(list(spikes), [(X[n].transpose(1, 2, 0), 7 + n) for n in range(3)])
    assert_same(SpikeDataset(ds, "x", "one hot", state=True)[1], (X[1], np.eye(3, dtype="f4")[1]))


@pytest.mark.parametrize(
    ("column", "options", "cause"),
    [
        ("x", {"label": "text"}, "labels are numbers"),
        ("x", {"label": "gap"}, "row 1 has a label that is None"),
        ("uneven", {}, r"row 2 gives spikes of shape \(3, 2, 5\)"),
        ("text", {}, "row 0 does not make spikes"),
        ("x", {"transform": np.sum}, "time first"),
    ],
)
def test_shapes_and_labels_are_checked_before_the_run(ds, column, options, cause):
    with pytest.raises(ValueError, match=cause):
        SpikeDataset(ds, column, **options)


def test_a_later_row_of_another_length_is_not_left_for_lava_to_crop(ds, caplog):
    spikes = SpikeDataset(ds, "uneven", transform=np.sign)
    with pytest.raises(ValueError, match="row 2"):
        spikes[2]
    assert "row 2" in caplog.text
