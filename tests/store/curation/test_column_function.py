import numpy as np
import pytest

import chunkwell as cw
from support import noise, write

KIND = cw.Tensor("uint8", (6, 6, 3))


@pytest.fixture
def photos(new_path):
    rows = [{"image": noise(9 + n, 30 - n, 3, seed=n)} for n in range(20)]
    return write(new_path(), {"image": cw.Image("RGB")}, rows)


@pytest.mark.parametrize("options", [{}, {"batch_size": 7}, {"batch_size": 3, "workers": 2}])
def test_the_function_gets_what_a_stream_gives(photos, options):
    (batch,) = photos.stream(20, crop=(crop := cw.crops.Center(6)))
    photos.add_column("small", KIND, lambda one: one["image"], crop=crop, **options)
    assert np.array_equal(photos["small"][:], batch["image"])
    views = {"a": crop, "b": cw.crops.Center(3)}
    photos.add_column("a2", KIND, lambda one: one["a"]["image"], "image", crop=views, **options)
    assert np.array_equal(photos["a2"][:], batch["image"])


def test_a_random_crop_stays_with_its_row(photos):
    crop = cw.crops.RandomResized(6)
    photos.add_column("first", KIND, lambda row: row["image"], "image", crop=crop)
    with photos.writer() as writer:
        writer.delete([0, 7])
    photos.add_column("again", KIND, lambda rows: rows["image"], "image", batch_size=5, crop=crop)
    assert np.array_equal(photos["first"][:], photos["again"][:])


def test_rows_that_come_meanwhile_are_cropped_too(photos):
    other, crop = cw.open(photos._storage.name), cw.crops.Center(6)

    def copy(batch):
        if len(other) == 20:
            with other.writer() as writer:
                writer.append({"image": noise(40, 8, 3)})
                writer.update(3, {"image": noise(12, 12, 3)})
        return batch["image"]

    photos.add_column("small", KIND, copy, batch_size=8, crop=crop)
    (batch,) = other.stream(21, crop=crop)
    assert np.array_equal(photos["small"][:], batch["image"])


def test_a_bad_crop_changes_nothing(photos):
    with pytest.raises(cw.UsageError, match="crop= takes one such as"):
        photos.add_column("small", KIND, lambda row: row["image"], crop=224)
    with pytest.raises(cw.UsageError, match="are for a function"):
        photos.add_column("small", KIND, values=noise(20, 6, 6, 3), crop=cw.crops.Center(6))
    assert photos.refresh().columns == ["image"]
