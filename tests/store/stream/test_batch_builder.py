import traceback

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, chunk_files, flat, flip, ids, noise, numbered, our_threads, write


def test_rng_depends_only_on_seed_epoch_and_position(mixed):
    def draws(**options):
        stream = mixed.stream(transform=lambda row, rng: {"id": rng.integers(1 << 60)}, **options)
        return flat(stream) + flat(stream)

    inline = draws(batch_size=7, threads=0)
    assert inline == draws(batch_size=16, threads=2)
    assert len({*inline, *draws(batch_size=7, seed=1)}) == 240


def test_a_transform_per_column_leaves_the_others_as_the_schema_says(mixed, rows):
    transform = {"image": lambda image: image[0, 0], "maybe": np.negative}
    batch = next(iter(mixed.stream(4, transform=transform)))
    assert_same(batch["image"], np.array([row["image"][0, 0] for row in rows[:4]]))
    assert_same(batch["masks"], [row["masks"] for row in rows[:4]])
    assert_same(batch["maybe"], [None, -rows[1]["maybe"], -rows[2]["maybe"], None])


def test_decode_changes_what_is_handed_over(mixed, rows):
    decode = {"image": "pil", "video": "bytes"}
    batch = next(iter(mixed.stream(3, columns=list(decode), decode=decode)))
    assert_same([np.array(image) for image in batch["image"]], [row["image"] for row in rows[:3]])
    assert batch["video"][2] == mixed["video"].raw(2)


def test_clips_are_consecutive_aligned_and_reach_both_ends(new_path):
    steps = np.arange(9, dtype=np.uint8)
    row = {"video": np.broadcast_to(steps[:, None, None], (9, 2, 2)), "labels": steps}
    ds = write(new_path(), {"video": cw.Video(), "labels": cw.Tensor("uint8")}, [row] * 100)
    (batch,) = ds.stream(100, clips=dict.fromkeys(row, cw.Clip(3, stride=2)))
    assert_same(batch["video"][:, :, 0, 0, 0], batch["labels"])
    assert set(map(tuple, batch["labels"].tolist())) == {(n, n + 2, n + 4) for n in range(5)}
    (short,) = ds.stream(100, columns="labels", clips={"labels": 20})
    assert_same(short["labels"][0], steps)


def test_a_clip_reads_only_its_blocks(new_path):
    features = noise(400, 10_000)
    ds = write(new_path(), {"x": cw.Tensor("uint8")}, [{"x": features}])
    (batch,) = ds.stream(1, clips={"x": 4})
    start = (features == batch["x"][0, 0]).all(1).argmax()
    flip(chunk_files(ds, "x")[0], (start + 200) % 400 * 10_000)
    assert_same(next(iter(ds.stream(1, clips={"x": 4})))["x"][0], features[start : start + 4])


def fail_on_13(row):
    if row["id"] == 13:
        raise KeyError("no such field")
    return row


@pytest.mark.parametrize("threads", [0, 2])
def test_an_error_comes_in_turn_with_its_row_and_traceback(new_path, threads):
    seen = []
    with pytest.raises(KeyError, match=r"row 13: .*no such field") as caught:
        for batch in numbered(new_path(), 40).stream(4, transform=fail_on_13, threads=threads):
            seen += batch["id"].tolist()
    assert seen == list(range(12)) and not our_threads()
    assert "fail_on_13" in "".join(traceback.format_exception(caught.value))


def test_stop_iteration_in_a_transform_does_not_end_the_epoch_quietly(new_path):
    with pytest.raises(cw.ChunkwellError, match="row 0: the transform raised StopIteration"):
        list(numbered(new_path(), 4).stream(2, transform=lambda row: next(iter(()))))


@pytest.mark.parametrize("transform", [None, fail_on_13])
def test_skipped_rows_are_counted_and_ranks_stay_in_step(new_path, transform):
    ds = numbered(new_path(), 16, chunk_size=16)
    flip(chunk_files(ds, "id")[1], 0)
    ranks = [
        ds.stream(2, rank=rank, world_size=2, on_error="skip", transform=transform)
        for rank in (0, 1)
    ]
    assert ids(ranks[0]) == [[0, 1], [4, 5], [8, 9], [12] if transform else [12, 13]]
    assert ids(ranks[1]) == [[], [6, 7], [10, 11], [14, 15]]
    assert [row for row, _ in ranks[1].stats.skipped_rows] == [2, 3]
    assert (ranks[1].stats.skipped, ranks[1].stats.rows) == (2, 6)


def test_skipping_does_not_hide_a_transform_that_always_fails(new_path):
    with pytest.raises(cw.ChunkwellError, match=r"every row.*ZeroDivisionError"):
        list(numbered(new_path(), 4).stream(2, transform=lambda row: 1 / 0, on_error="skip"))
