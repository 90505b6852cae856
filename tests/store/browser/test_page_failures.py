"""In the page, only the cells whose own values cannot be read fail."""

import pytest
from playwright.sync_api import expect

import chunkwell as cw
from browser_page import expect_rows, hold, picture, tile
from support import chunk_files, flip, noise

SCHEMA = {
    "image": cw.Image(),
    "mask": cw.Mask(),
    "label": cw.Label(["a", "b"]),
    "n": cw.Tensor("int8", ()),
}
PHOTOS = [noise(20, 30, 3, seed=number) for number in range(6)]


def two_rows_a_chunk(ds):
    for start in 0, 2, 4:
        with ds.writer() as writer:
            writer.extend(
                {"image": PHOTOS[n], "mask": PHOTOS[n][..., 0] > 99, "label": n % 2, "n": n}
                for n in (start, start + 1)
            )
    return ds


def expect_photos(page, rows):
    assert all((picture(tile(page, row)) == PHOTOS[row]).all() for row in rows)


@pytest.mark.parametrize("fault", [403, 500])
def test_a_chunk_that_the_store_refuses_fails_its_own_cells_until_it_is_back(visit, bucket, fault):
    ds = two_rows_a_chunk(cw.create(bucket.url, SCHEMA, storage_options=bucket.options))
    refused = chunk_files(ds, "image")[1].name
    bucket.proxy.fault = lambda request: fault if refused in request.path else None
    page = visit(bucket.open())
    expect(page.locator(".tile .failure")).to_contain_text([refused] * 2)
    expect_photos(page, [0, 1, 4, 5])
    expect(tile(page, 3).locator(".caption")).to_have_text("b")
    page.get_by_text("Table").click()
    expect(tile(page, 3).locator("> span")).to_contain_text(["3", refused, "(20, 30)", "b", "3"])
    expect(page.locator(".line .error")).to_have_count(2)
    bucket.proxy.fault = lambda _: None
    tile(page, 3).get_by_text("Try again").click()
    expect(tile(page, 2)).to_contain_text("30 × 20")
    page.get_by_text("Grid").click()
    expect_photos(page, range(6))


@pytest.mark.parametrize("harm", ["damaged", "unopenable"])
def test_unreadable_masks_and_labels_hide_no_photo_and_no_other_rows_class(visit, new_path, harm):
    ds = two_rows_a_chunk(cw.create(path := new_path(), SCHEMA))
    files = [chunk_files(ds, name)[1] for name in ("mask", "label", "n")]
    for file in files:
        if harm == "damaged":
            flip(file, -20)
        else:
            file.unlink(), file.mkdir()
    page = visit(cw.open(path))
    expect_photos(page, range(6))
    expect(page.locator(".tile .mask")).to_have_count(4)
    expect(page.locator(".note")).to_contain_text([files[0].name] * 2)
    expect(page.locator(".caption")).to_have_text([*"ab", *["label cannot be read"] * 2, *"ab"])
    expect(page.locator(".class")).to_have_text(["a2", "b2"])
    expect(page.locator("aside .failure")).to_contain_text(["in 2 of 6 rows"] * 2)
    expect(page.get_by_label("n = 5: 1 row")).to_be_visible()
    tile(page, 3).click()
    assert (picture(page.locator("#stage")) == PHOTOS[3]).all()
    page.keyboard.press("Escape")
    page.locator(".class", has_text="b").click()
    expect_rows(page, [1, 5])
    expect(page.locator("#message")).to_contain_text("label cannot be read in 2 of 6 rows")


def test_a_tile_that_waits_long_says_so(visit, pets):
    page = visit(pets, "#layout=table")
    hold(page, "tiles")
    page.get_by_text("Grid").click()
    expect(page.locator(".tile").get_by_text("Still waiting").first).to_be_visible()
