"""The page shows what is stored, and all of it can be reached."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import chunkwell as cw
from browser_page import expect_rows, expect_uncut, picture, seen, tile
from browsing import pixels
from support import noise, numbered, write


def test_a_number_is_never_cut(visit, new_path):
    losses = [1.0] * 1999 + [2.0512345678901234e-10]
    schema = {"loss": cw.Tensor("float64", ()), "any": cw.Tensor("float64"), "log": cw.Json()}
    log = [[loss] * 9 for loss in losses]
    page = visit(write(new_path(), schema, {"loss": losses, "any": losses, "log": log}))
    expect_rows(page, [0])
    page.keyboard.press("End")
    cells = tile(page, 1999).locator("> span[title]")
    expect(cells.first).to_have_text(str(losses[-1]))
    expect_uncut(cells.nth(0).or_(cells.nth(1)))
    # The ellipsis hides whole pieces, and each piece is a whole number.
    assert set(cells.last.locator(".whole").all_inner_texts()) == {str(losses[-1])}
    assert set(cells.last.inner_text().strip("[.").strip(",").split(", ")) == {str(losses[-1])}


def test_captions_can_be_read_and_names_cover_no_other(visit, new_path):
    labels = {name: cw.Label([f"some {name}"]) for name in ("species", "weather")}
    labels["paper"] = cw.Label(["2301.12345678"])
    schema = {"image": cw.Image(), **labels, "loss": cw.Tensor("float64", ())}
    schema |= {"boxes": cw.Boxes(), "labels": cw.Labels(["traffic light", "parking meter"])}
    boxes = [[99, 50, 1, 9], [70, 50, 9, 9], [5, 0, 9, 9], [5, 7, 9, 9], [5, 90, 9, 9]]
    row = {
        "image": noise(100, 100),
        "loss": 2.0512345e-10,
        "boxes": boxes,
        "labels": [0, 1] * 2 + [0],
    }
    page = visit(write(new_path(), schema, [row | dict.fromkeys(labels, 0)]))
    page.locator("#columns").get_by_text("loss").click()
    captions = tile(page, 0).locator(".caption > :last-child")
    expect(captions).to_have_text(["≈2.051e-10", "some species", "some weather", "2301.12345678"])
    expect_uncut(captions)
    for caption in captions.all():
        expect(caption).to_be_in_viewport(ratio=1)
    expect(names := tile(page, 0).locator(".names span:visible")).to_have_count(3)
    places = [name.bounding_box() for name in names.all()]
    assert np.diff(sorted(place["y"] for place in places)).min() >= places[0]["height"]
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto(page.url + "&row=0")
    expect(page.locator("#stage .names span:visible")).to_have_count(3)


def test_white_is_white_and_a_clear_ground_is_not_black(visit, new_path):
    (shape := np.zeros((200, 200, 4), np.uint8))[50:150, 50:150, 3] = 255
    images = [np.full((9, 9), 65535, np.uint16), np.ones((9, 9), bool), shape]
    page = visit(write(new_path(), {"image": cw.Image()}, {"image": images}))
    for row in 0, 1:
        assert (picture(tile(page, row)) == 255).all()
    expect(tile(page, 2).locator(".picture")).to_have_js_property("naturalWidth", 200)
    shot = seen(tile(page, 2).locator(".scene"))
    assert not shot[len(shot) // 2, len(shot) // 2].any() and shot[10:30, 10:30].min() > 100
    page.locator("aside").get_by_label("transparency").uncheck()
    assert not seen(tile(page, 2).locator(".scene"))[10:30, 10:30].any()


def test_a_query_keeps_its_lines(visit, pets):
    query, page = "_row < 185 -- not the last\nAND _row % 7 = 0", visit(pets)
    expect_rows(page, [0, 1])
    page.fill("#query", query.split("\n")[0])
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text(query.split("\n")[1])
    page.keyboard.press("Enter")
    for _ in range(2):
        expect(page.locator("#count")).to_have_text(f"{len(pets.query(query))} of 200 rows")
        expect(page.locator("#query")).to_have_value(query)
        page.reload()
    page.get_by_label("Remove the query").click()
    expect(page.locator("#count")).to_have_text("200 rows")


def test_counts_follow_the_marks_in_every_tab(visit, pets):
    page = visit(pets)
    page.get_by_label("Mark row 0", exact=True).click()
    tile(page, 9).click(modifiers=["Shift"])
    page.get_by_text("Show only these").click()
    expect(page.locator(".class")).to_have_text(["cat6", "dog4"])
    (other := page.context.new_page()).goto(page.url)
    expect(other.locator("#count")).to_have_text("10 of 200 rows")
    page.get_by_label("Mark row 1", exact=True).click()
    expect(page.locator("#update")).to_have_text("Update to the 9 rows marked now")
    expect_rows(page, [0, 1, 2])
    page.click("#update")
    expect(page.locator("#count")).to_have_text("9 of 200 rows")
    tile(page, 2).click()
    expect(page.locator("#row-place")).to_have_text("2 of 9")
    page.keyboard.press("m")
    expect(page.locator("#mark-row")).to_have_text("Mark")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#row-title")).to_have_text("Row 3")
    page.keyboard.press("Escape")
    for tab in page, other:
        expect(tab.locator(".class")).to_have_text(["cat4", "dog4"])
        expect(tab.locator("#mark-count")).to_have_text("8 rows marked")
        tab.locator(".class", has_text="cat").click()
        expect_rows(tab, [4, 5, 7, 8])


@pytest.mark.parametrize("names", [("constructor", "toString"), ("__proto__", "constructor")])
def test_a_column_of_any_name_can_be_filtered(visit, new_path, names):
    schema = dict(zip(names, [cw.Label(["a", "b"]), cw.Tensor("int8", ())], strict=True))
    rows = dict(zip(names, [[0, 1, 1, 1], [1, 1, 2, 1]], strict=True))
    page = visit(write(new_path(), schema, rows))
    page.locator(".class", has_text="b").click()
    page.get_by_label(f"{names[1]} = 1: 2 rows").click()
    expect_rows(page, [1, 3])


def test_boxes_that_cannot_be_right_get_the_right_note(visit, new_path):
    schema = {"image": cw.Image(nullable=True), "seg": cw.Mask("uint8"), "boxes": cw.Boxes()}
    good = {"image": noise(40, 40), "seg": noise(40, 40) % 2, "boxes": [[0, 0, 1, 1], [1, 1, 9, 9]]}
    changes = {}, {"boxes": [[0.1, 0.2, 0.5, 0.9]] * 2}, {"labels": [0]}, {"image": None}
    rows = [good | {"labels": [0, 0]} | change for change in changes]
    page = visit(write(new_path(), schema | {"labels": cw.Labels(["a"])}, rows))
    expect(page.locator(".note")).to_have_text(
        [
            "boxes: all in the corner pixel, as if from 0 to 1; they should be in pixels",
            "boxes: no classes, as it has 2 and labels has 1",
            "boxes: not drawn, as image is None",
        ]
    )


def test_any_axis_is_stepped_along_from_its_middle(visit, new_path):
    mask, last, first = noise(24, 40, 56) > 99, noise(64, 64, 4), noise(3, 64, 64)
    page = visit(write(new_path(), {"mask": cw.Mask()}, [{"mask": mask}]), "#row=0")
    place, axis = page.locator("#stage output"), page.get_by_label("Axis")
    expect(place).to_have_text("12 / 23")
    axis.select_option("2")
    expect(page).to_have_url(re.compile("depth=2"))
    expect(place).to_have_text("28 / 55")
    assert ((pixels(page.locator("#stage .mask").get_attribute("src")) > 0) == mask[..., 28]).all()
    axis.select_option("All at once")
    expect(place).to_have_count(0)

    for value, along, middle in (last, "2", last[..., 2]), (first, "0", first[1]):
        page = visit(write(new_path(), {"x": cw.Tensor("uint8")}, [{"x": value}]), "#row=0")
        page.get_by_label("Axis").select_option(along)
        expect(page).to_have_url(re.compile(f"depth={along}"))
        assert abs(picture(page.locator("#stage"))[..., 0] - middle.astype(int)).max() <= 1


def test_every_long_value_has_a_way_on(visit, new_path):
    deep, text = "bottom", "".join(f"{n:>9}," for n in range(2500))
    for _ in range(40):
        deep = [deep]
    schema = {"boxes": cw.Boxes(), "vector": cw.Tensor("int32"), "text": cw.Text()}
    row = {"boxes": np.arange(1200).reshape(300, 4), "vector": np.arange(1500), "text": text}
    row |= {"json": {"text": text}, "deep": deep}
    page = visit(
        write(new_path(), schema | {"json": cw.Json(), "deep": cw.Json()}, [row]), "#row=0"
    )
    page.get_by_text("100 more lines").click()
    expect(page.locator(".records tr").last.locator("td").last).to_have_text("1199.0")
    page.get_by_text("500 more numbers").click()
    expect(page.locator("#values pre")).to_contain_text(
        re.compile(r"999]\s+at \[1000:1500].*1499]", re.S)
    )
    for column, shown, whole in ("text", ".text", text), ("json", ".string", f'"{text}"'):
        section = page.locator(f"#values [data-column={column}]")
        for left in "15,000", "5,000":
            section.get_by_text(f"{left} more characters", exact=True).click()
        expect(section.locator(shown)).to_have_js_property("textContent", whole)
    tree = page.locator("[data-column=deep] .tree")
    for _ in range(19):
        tree.locator("details:not([open]) > summary").click()
    (bottom := tree.get_by_text('"bottom"')).hover()
    assert bottom.bounding_box()["height"] < 30
    page.set_viewport_size({"width": 400, "height": 700})
    tree.hover()
    page.mouse.wheel(5000, 5000)
    page.evaluate("values.scrollTop = values.scrollHeight")
    expect(bottom).to_be_in_viewport(ratio=0.99)


def test_long_names_and_messages_are_told_apart(visit, new_path):
    names = [f"{'a long name_' * 6}{end}" for end in "12"]
    message = "Mend the labels that the second pass had swapped, and drop the blurred frames"
    with cw.create(path := new_path(), dict.fromkeys(names, cw.Label(names))).writer() as writer:
        writer.append(dict.fromkeys(names, 0))
        writer.commit(message)
    page = visit(cw.open(path))
    expect(page.locator(".class")).to_have_count(4)
    expect_uncut(page.locator(".class span, summary h2, aside dt button"))
    page.click("#source")
    expect_uncut(page.locator("#sources").get_by_text(message))
    page.keyboard.press("Escape")
    tile(page, 0).click()
    expect_uncut(page.locator("#values h3 span"))


def test_the_menu_ticks_what_is_shown(visit, new_path):
    ds = numbered(path := new_path(), 3)
    ds.select([2]).save("last")
    ds.refresh().branch("mine").tag("v1")
    page = visit(ds.view("last"))
    expect(page.locator("#source")).to_have_text("view last of main, version 1")
    version = f"Version {cw.open(path, branch='mine').version}"
    for ticked, then in [
        (["As opened", "last"], "mine"),
        (["mine", version], "v1"),
        (["mine", "v1", version], "last"),
        (["last"], "main"),
    ]:
        page.click("#source")
        expect(page.locator(".item[aria-pressed=true] > :first-child")).to_have_text(ticked)
        page.locator(".item > :first-child").get_by_text(then, exact=True).click()
        expect(page.locator("#source")).to_contain_text(then)


def test_every_control_is_on_a_narrow_screen(visit, pets):
    def expect_on_screen(selector):
        for control in page.locator(f"{selector} :is(button, input, textarea):visible").all():
            expect(control).to_be_in_viewport(ratio=1)

    page = visit(pets, size=(360, 640))
    page.get_by_label("Mark row 0", exact=True).click()
    expect(page.get_by_text("Copy for Python")).to_be_visible()
    expect(page.locator("aside")).to_be_hidden()
    expect_on_screen(":is(header, #toolbar, #marks)")
    page.click("#fold")
    page.locator(".class", has_text="dog").click()
    page.click("#fold")
    tile(page, 3).click()
    expect(page.locator("#stage .scene")).to_be_in_viewport(ratio=0.99)
    expect_on_screen("#detail .bar")
    page.click("#close")
    page.click("#source")
    expect(page.locator("#sources .item").first).to_be_in_viewport(ratio=1)
