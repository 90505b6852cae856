import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, chunk_files, flip, noise, numbered, write


@pytest.fixture(params=[False, True], ids=["mapped", "pread"])
def ds(new_path, request):
    schema = {"x": cw.Tensor("uint8", (1000,)), "text": cw.Text()}
    write(
        path := new_path(), schema, {"x": noise(900, 1000), "text": ["a"] * 900}, chunk_size=320_000
    )
    return cw.open(path, pread=request.param)


def reads_of(ds, row):
    yield lambda: ds[row]
    yield lambda: ds[[0, row, 899]]
    yield lambda: ds[:]
    yield lambda: ds["x"][row, 1:2]
    yield lambda: ds["x"].raw(row)
    yield lambda: list(ds.stream(64, shuffle=True, threads=2))


def test_a_flipped_byte_names_the_file_column_and_row(ds):
    file = chunk_files(ds, "x")[1]
    flip(file, 7_500)
    for read in [*reads_of(ds, 327), ds.verify]:
        with pytest.raises(cw.CorruptionError, match=f"column 'x', row 327.*{file.name}") as caught:
            read()
    assert [(item.column, item.rows) for item in caught.value.damage] == [("x", range(327, 328))]
    assert_same(ds[328]["x"], noise(900, 1000)[328])


def test_a_byte_that_flips_after_it_was_read_is_caught(ds):
    ds[:]
    flip(chunk_files(ds, "x")[0], 0)
    with pytest.raises(cw.CorruptionError, match="row 0"):
        ds[0]


@pytest.mark.parametrize(
    "harm",
    [
        lambda file, _: file.unlink(),
        lambda file, _: file.write_bytes(b""),
        lambda file, _: file.write_bytes(file.read_bytes()[:-1]),
        lambda file, _: file.write_bytes(file.read_bytes()[1:]),
        lambda file, _: flip(file, -20),
        lambda file, other: file.write_bytes(other.read_bytes()),
    ],
    ids=["deleted", "emptied", "cut", "shifted", "footer", "swapped"],
)
def test_a_damaged_chunk_names_all_its_rows(ds, harm):
    other, file, _ = chunk_files(ds, "x")
    harm(file, other)
    for read in [*reads_of(ds, 400), ds.verify]:
        with pytest.raises(cw.CorruptionError, match=f"column 'x', row.*{file.name}") as caught:
            read()
    assert [item.rows for item in caught.value.damage] == [range(320, 640)]
    assert ds["text"][400] == "a"


def test_damage_to_a_shared_block_spares_the_other_blocks(new_path):
    ds = numbered(new_path(), 2000)
    flip(chunk_files(ds, "id")[0], 5000)
    with pytest.raises(cw.CorruptionError, match="rows 512 to 1023"):
        ds.verify()
    assert_same(ds[[1999, 0]]["id"], np.array([1999, 0]))


def test_a_damaged_page_names_the_rows_under_it(new_path):
    ds = numbered(path := new_path(), 40, chunk_size=8)
    (page,) = (path / "index").iterdir()
    flip(page, 50)
    with pytest.raises(cw.CorruptionError, match=f"{page.name}.*column 'id', row 3"):
        ds[3]
    with pytest.raises(cw.CorruptionError, match=f"rows 0 to 39, index/{page.name}"):
        ds.verify()


def test_a_fixed_shape_column_with_a_none_is_intact(new_path):
    values = [np.ones(128, np.float32), None]
    ds = write(new_path(), {"x": cw.Tensor("float32", (128,), nullable=True)}, {"x": values})
    ds.verify()
    assert_same(ds[:]["x"], values)


@pytest.mark.parametrize("kind", [cw.Mask("uint8", (4, 4)), cw.Image("L", (4, 4))], ids=repr)
def test_a_column_that_was_added_after_deletions_is_intact(new_path, kind):
    ds = numbered(new_path(), 9)
    with ds.writer() as writer:
        writer.delete([3, 4])
    ds.add_column("x", kind, lambda row: np.full((4, 4), row["id"], np.uint8))
    ds.verify()
    assert ds["x"][:][:, 0, 0].tolist() == [0, 1, 2, 5, 6, 7, 8]
