"""The page, in Chromium."""

import queue
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import chunkwell as cw
from browser_page import expect_rows, picture, run_query, seen, tile
from chunkwell.browser import selections
from chunkwell.display.colours import PALETTE
from media_files import played, sound, video
from support import DATA, chunk_files, events, flip, needs_data, noise, numbered, write


def test_each_layer_is_drawn_where_it_lies_and_has_a_switch(visit, pets):
    page = visit(pets, "#row=3")
    scene, dog = page.locator("#stage .scene"), PALETTE[1].astype(int)

    def painted():
        """Whether the mask, the box's right edge, the point and the name differ from the grey."""
        shot = seen(scene)
        scale = shot.shape[1] / 80
        spots = [(40, 20, 0), (40, 70, 2), (10, 10, 0), (19.8, 42, 0)]
        found = [
            shot[int(y * scale), int(x * scale) - r : int(x * scale) + r + 1].max(0)
            for y, x, r in spots
        ]
        assert all(abs(colour - dog).max() < 30 for colour in found[1:3] if colour.max() > 9)
        return [bool(colour.max() > 9) for colour in found]

    expect(scene.locator(".names")).to_have_text("dog")
    assert painted() == [True] * 4
    for count, name in enumerate(["masks", "boxes", "points", "class names"], 1):
        page.locator("#detail").get_by_label(name, exact=True).uncheck()
        assert painted() == [False] * count + [True] * (4 - count), name
    page.keyboard.press("Escape")
    page.reload()
    expect(tile(page, 3).locator(".picture")).to_be_visible()
    expect(tile(page, 3).locator(".scene > :visible")).to_have_count(1)


def test_queries_classes_and_open_rows_survive_reload_and_back(visit, pets):
    page = visit(pets)
    expect(page.locator("#count")).to_have_text("200 rows")
    run_query(page, "_row < 50 ORDER BY _row DESC")
    expect(page.locator(".class")).to_have_text(["cat33", "dog17"])
    page.locator(".class", has_text="dog").click()
    expect(page.locator("#count")).to_have_text("17 of 200 rows")
    expect_rows(page, [48, 45, 42])
    assert (picture(tile(page, 45)) == 45).all()

    tile(page, 45).click()
    expect(page.locator("#row-place")).to_have_text("2 of 17")
    for key in "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft":
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("row=39"))
    page.reload()
    expect(page.locator("#row-place")).to_have_text("4 of 17")
    assert (picture(page.locator("#stage")) == 39).all()

    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.go_back()
    expect_rows(page, [49, 48])
    expect(page.locator("#query")).to_have_value("_row < 50 ORDER BY _row DESC")
    page.go_back()
    expect_rows(page, [0, 1])


def test_a_mistake_no_results_and_a_lost_server_each_say_so(visit, pets):
    page = visit(pets, "#query=lables+%3D+1&size=nonsense&classes=[")
    expect(page.locator("#message")).to_contain_text('"lables" not found')
    expect(page.locator("#query")).to_have_attribute("aria-invalid", "true")
    run_query(page, "'dgo' IN labels")
    expect(page.locator("#message")).to_contain_text("no class 'dgo'; the nearest is 'dog'")
    run_query(page, "'dog' IN labels AND _row < 0")
    expect(page.locator("#state")).to_contain_text("No rows match")
    page.get_by_text("Show all rows").click()
    expect_rows(page, [0, 1])
    page.server.close()
    tile(page, 0).press("End")
    expect(page.locator("[data-position='199']")).to_contain_text("does not answer")
    run_query(page, "true")
    expect(page.locator("#state")).to_contain_text("does not answer")


def test_marks_reach_python_and_outlive_a_reload(visit, pets):
    page = visit(pets, "#query=ORDER+BY+_row+DESC")
    page.get_by_label("Mark row 199").click()
    tile(page, 196).click(modifiers=["Shift"])
    page.get_by_label("Mark row 198").click()
    tile(page, 193).click()
    expect(page.locator("#row-place")).to_have_text("7 of 200")
    page.keyboard.press("m")
    expect(page.locator("#mark-row")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Escape")
    page.reload()
    page.get_by_text("Show only these").click()
    expect_rows(page, [193, 196, 197, 199])
    page.get_by_text("Copy for Python").click()
    expect(page.locator("#snippet")).to_be_visible()
    exec(page.input_value("#snippet"), names := {})
    assert names["marked"].indices.tolist() == page.server.marked == [193, 196, 197, 199]


def test_keys_mark_only_the_row_that_is_meant_and_clearing_can_be_undone(visit, pets):
    page = visit(pets)
    tile(page, 1).hover()
    page.keyboard.press("m")
    tile(page, 2).click()
    expect(page.locator("#row-place")).to_have_text("3 of 200")
    page.click("#mark-row")
    held = []
    page.route("**/call/row", lambda route: held.append(route))
    for key in "Space", "ArrowRight", "ArrowRight", "m":  # Before either row has arrived.
        page.keyboard.press(key)
    expect(page.locator("#mark-count")).to_have_text("3 rows marked")
    assert page.server.marked == [1, 2, 4] and held
    page.keyboard.press("Escape")
    page.get_by_text("Clear").click()
    page.get_by_text("Undo").click()
    expect(page.locator("#marks")).to_be_visible()
    assert page.server.marked == [1, 2, 4]


def test_a_row_can_be_marked_before_it_has_arrived(visit, pets):
    page = visit(pets)
    page.route("**/call/row", lambda route: None)
    tile(page, 2).click()
    page.click("#mark-row")
    expect(page.locator("#mark-count")).to_have_text("1 row marked")
    assert page.server.marked == [2]


def test_predictions_never_pass_for_the_truth(visit, tmp_path):
    classes = cw.Labels(["cat", "dog"])
    schema = {"image": cw.Image(), "boxes": cw.Boxes(), "labels": classes}
    schema |= {"pred_boxes": cw.Boxes(), "pred_labels": classes, "score": cw.Tensor("float32", ())}
    row = {
        "image": noise(40, 40),
        "pred_boxes": [[1, 1, 30, 30], [5, 5, 9, 9]],
        "pred_labels": [1, 1],
        "score": 0.5,
    }
    rows = [
        row | {"boxes": np.zeros((0, 4)), "labels": []},
        row | {"boxes": [[20, 20, 9, 9]], "labels": [0]},
    ]
    page = visit(write(tmp_path / "ds", schema, rows))
    expect(tile(page, 0).locator(".box").first).to_have_css("stroke-dasharray", "5px, 4px")
    page.locator("#columns").get_by_text("score").click()
    expect(tile(page, 0).locator(".caption")).to_have_text(
        ["score 0.5", "labels empty", "pred_labels dog x2"]
    )
    page.locator("aside").get_by_label("pred_boxes").uncheck()
    expect(tile(page, 1).locator(".names span:visible")).to_have_text(["cat"])
    page.go_back()
    tile(page, 1).click()
    page.locator("[data-column=pred_boxes] tr", has_text="5.0").hover()
    expect(page.locator("#stage .picked")).to_have_attribute("d", "M5 5H14V14H5Z")


def test_a_box_that_is_pointed_at_before_it_is_drawn_is_picked_out(visit, pets):
    page, held = visit(pets), []
    page.route("**/call/frames", lambda route: held.append(route))
    with page.expect_request("**/call/frames"):
        tile(page, 3).click()
    page.locator("[data-column=boxes] tr", has_text="40.0").hover()
    expect(page.locator("#values .picked")).to_be_visible()
    held[0].continue_()
    expect(page.locator("#stage .picked")).to_have_attribute("d", "M40 20H70V50H40Z")


def test_the_menu_chooses_versions_tags_branches_and_saved_views(visit, tmp_path):
    ds = numbered(tmp_path / "ds", 3)
    ds.tag("v1")
    ds.select([2]).save("last")
    with (branch := ds.refresh().branch("mine")).writer() as writer:
        writer.append({"id": 77})
    page, cells = visit(ds), "#rows [data-row] > :last-child"
    for name, ids in ("mine", "0 1 2 77"), ("v1", "0 1 2"), ("last", "2"), ("Version 0", ""):
        page.click("#source")
        page.locator("#sources").get_by_text(name, exact=True).click()
        expect(page.locator(cells)).to_have_text(ids.split())
    expect(page.locator("#state")).to_contain_text("no rows")
    with branch.writer() as writer:
        writer.delete([0])
    for _ in range(3):
        page.go_back()
    page.reload()  # The address has the branch's version, so the rows are the same.
    expect(page.locator(cells)).to_have_text(["0", "1", "2", "77"])
    page.goto(page.server.url + "#tag=gone")
    expect(page.locator("#state")).to_contain_text("no tag 'gone'")


def test_every_one_of_millions_of_rows_can_be_reached(visit, tmp_path):
    page = visit(numbered(tmp_path / "ds", 3_000_000))
    expect_rows(page, [0, 1])
    page.evaluate("rows.scrollTop = rows.scrollHeight")
    expect(tile(page, 2_999_999)).to_be_in_viewport(ratio=1)
    page.goto(page.server.url + "#top=1500000")
    expect(tile(page, 1_500_000).locator("> :last-child")).to_have_text("1500000")
    tile(page, 1_500_003).hover()
    page.mouse.wheel(0, 34 * 5)  # Five lines, though the scroll bar is scaled.
    expect(page).to_have_url(re.compile("top=1500005$"))
    page.reload()
    expect(tile(page, 1_500_005)).to_be_in_viewport()
    expect(tile(page, 1_500_003)).not_to_be_in_viewport()
    assert page.locator("#rows [data-position]").count() < 60


def test_rows_that_are_scrolled_past_are_given_up_and_a_failed_page_is_tried_again(visit, bucket):
    bucket.write({"image": cw.Image()}, {"image": [noise(50, 50, 3, seed=n) for n in range(300)]})
    ds, aborted = bucket.open(), []
    bucket.proxy.fault = lambda request: "stall" if "/chunks/" in request.path else None
    page = visit(ds)
    page.on("requestfailed", lambda request: aborted.append(request.post_data_json["start"]))
    expect(page.locator(".tile.loading").first).to_be_visible()
    bucket.proxy.fault = lambda _: 403
    page.evaluate("rows.scrollTop = rows.scrollHeight")
    last = page.locator("[data-position='299']")
    expect(last).to_contain_text("Try again")
    assert 0 in aborted
    bucket.proxy.fault = lambda _: None
    last.get_by_text("Try again").click()
    assert (picture(tile(page, 299)) == noise(50, 50, 3, seed=299)).all()


def test_a_damaged_row_has_its_error_in_its_own_tile(visit, tmp_path):
    rows = [{"image": noise(20, 30, 3, seed=number)} for number in range(3)]
    flip(
        chunk_files(write(tmp_path / "ds", {"image": cw.Image()}, rows, chunk_size=1000), "image")[
            1
        ],
        500,
    )
    page = visit(cw.open(tmp_path / "ds"))
    expect(tile(page, 1)).to_contain_text("row 1")
    assert all((picture(tile(page, row)) == rows[row]["image"]).all() for row in (0, 2))
    tile(page, 1).click()
    expect(page.locator("#stage")).to_contain_text("row 1")
    page.keyboard.press("ArrowRight")
    assert (picture(page.locator("#stage")) == rows[2]["image"]).all()


def test_a_page_goes_on_when_its_selection_has_left_the_cache(visit, pets, monkeypatch):
    monkeypatch.setattr(selections, "_BUDGET", 2 * selections._LEAST_BYTES)
    page = visit(pets, "#query=_row+>+9")
    expect(page.locator(".class")).to_have_count(2)
    page.server._calls._selections._cache._values.clear()
    tile(page, 10).press("End")
    assert (picture(tile(page, 199)) == 199).all()


def test_markup_stays_text_everywhere(visit, tmp_path):
    text = "<img src=x onerror=alert(1)><i id=made>"
    schema = {
        f"image{text}": cw.Image(),
        f"boxes{text}": cw.Boxes(),
        f"labels{text}": cw.Labels([text]),
        "__proto__": cw.Label([text, "\ud800"]),
        "json": cw.Json(),
        "text": cw.Text(),
    }
    row = noise(9, 9), [[1, 1, 5, 5]], [0], 0, {text: [text, 2**70]}, text
    with cw.create(tmp_path / text, schema).writer() as writer:
        writer.append(dict(zip(schema, row, strict=True)))
        writer.commit(text)
    page = visit(cw.open(tmp_path / text))

    def check(*places):
        for place in places:
            expect(page.locator(place).first).to_contain_text(text)
        assert page.locator("#made, img[src=x]").count() == 0

    check("#name", ".switch", ".class", "#columns", ".names", ".caption")
    page.locator("[data-column=__proto__] .class").first.click()
    expect(page.locator("#count")).to_have_text("1 of 1 row")
    page.get_by_text("Table").click()
    page.click("#source")
    check(".chip", ".head", "#rows [data-row]", "#sources")
    page.keyboard.press("Escape")
    tile(page, 0).click()
    check("#values h3", ".tree .key", ".tree .string", "#values .text")
    expect(page.locator(".tree .number")).to_have_text(str(2**70))
    page.keyboard.press("Escape")
    run_query(page, text)
    check("#message")


def test_events_play_and_a_volume_is_sliced_along_any_axis(visit, tmp_path):
    recording, volume = events(300), noise(10, 12, 14)
    volume[0, 0, :2] = 0, 255
    schema = {"events": cw.Events((34, 34, 2)), "ct": cw.Tensor("uint8"), "info": cw.Json()}
    row = {"events": recording, "ct": volume, "info": {"deep": {"list": list(range(300))}}}
    page = visit(write(tmp_path / "ds", schema, [row]), "#row=0")
    stage, place = page.locator("#stage"), page.locator("#stage output")
    expect(place).to_have_text(re.compile(r"^\d{3} ms of"))  # It has played for ten frames.
    stage.get_by_label("time", exact=True).fill("7")
    expect(page).to_have_url(re.compile("at=%5B7%5D"))
    own = recording[(recording["t"] - recording["t"][0]) // 10_000 == 7]
    assert set(map(tuple, np.argwhere(picture(stage).any(2)))) == set(own[["y", "x"]].tolist())

    page.get_by_label("Show ct").click()
    stage.get_by_label("Axis").select_option("2")
    expect(page).to_have_url(re.compile("depth=2"))
    stage.get_by_label("slice").fill("13")
    expect(page).to_have_url(re.compile("13%5D"))
    page.reload()
    expect(place).to_have_text("13 / 13")
    assert abs(picture(stage)[..., 0].astype(int) - volume[..., 13]).max() <= 1

    page.locator(".tree summary", has_text="list").click()
    page.get_by_text("100 more").click()
    expect(page.locator(".tree .number")).to_have_text(list(map(str, range(300))))


def test_video_and_sound_play_even_where_the_browser_lacks_their_codec(visit, tmp_path):
    rows = [
        {"video": video(), "sound": sound("MP3", 44_100)},
        {"video": video("MPEG-4"), "sound": sound("ADPCM", 8000)},
    ]
    page = visit(
        write(tmp_path / "ds", {"video": cw.VideoFile(), "sound": cw.Audio()}, rows), "#row=0"
    )

    def expect_playing(tag, seconds):
        expect(media := page.locator(tag)).to_have_js_property("readyState", 4)
        page.locator("#values").press("Space")
        expect(media).not_to_have_js_property("currentTime", 0)
        assert media.evaluate("media => media.duration") == pytest.approx(seconds, abs=0.1)

    expect_playing("video", 1.6)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#stage")).to_contain_text("frame by frame")
    page.locator("#stage").get_by_label("frame").fill("17")
    expect(page).to_have_url(re.compile("at=%5B17"))
    assert (picture(page.locator("#stage")) == played(video("MPEG-4"))[0][17]).all()
    page.get_by_label("Show sound").click()
    expect_playing("audio", 1)
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#row-title")).to_have_text("Row 0")
    expect_playing("audio", 1)


def test_the_theme_follows_the_system_until_it_is_switched(visit, pets):
    page, dark, light = visit(pets, color_scheme="dark"), "rgb(16, 18, 22)", "rgb(244, 245, 247)"
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.click("#theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


@needs_data
@pytest.mark.parametrize(("source", "name"), [("coco/tiny_coco", "person"), ("events/nmnist", "4")])
def test_real_imports_are_filtered_by_a_class(visit, tmp_path, source, name):
    ds = cw.ingest(DATA / source, tmp_path / "ds")
    rows = ds.query("'person' IN labels" if "labels" in ds else "label = '4'").indices.tolist()
    page = visit(ds)
    expect(commonest := page.locator(".class").first).to_have_text(f"{name}{len(rows)}")
    commonest.click()
    expect_rows(page, rows[:10])
    expect(tile(page, rows[9]).locator(".picture")).not_to_have_js_property("naturalWidth", 0)


def test_the_file_that_is_opened_leads_to_the_page(web_browser, tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened := queue.Queue()).put)
    with numbered(tmp_path / "ds", 7).browse(), web_browser.new_context() as context:
        (page := context.new_page()).goto(opened.get(timeout=30))
        expect(page.locator("#count")).to_contain_text("7")


def test_a_histogram_filters_and_similar_rows_are_found(visit, new_path):
    schema = {"image": cw.Image(), "score": cw.Tensor("float32", (), nullable=True)}
    schema |= {"side": cw.Tensor("int8", (2,)), "emb": cw.Tensor("float32")}
    turns, image = [0, 4, 1, 9, 2.5], noise(8, 8)
    rows = [
        {
            "image": image,
            "score": score,
            "side": [1, n],
            "emb": [np.cos(turn / 9), np.sin(turn / 9), 0],
        }
        for n, (score, turn) in enumerate(zip([0.7, 0.1, None, 0.72, 2], turns, strict=True))
    ]
    page = visit(write(new_path(), schema, rows))
    expect(page.locator(".histogram")).to_contain_text("1 missing")
    (bar := page.get_by_label("0.7 ≤ score < 0.8: 2 rows")).click()
    expect_rows(page, [0, 3])
    expect(bar).to_have_attribute("aria-pressed", "true")
    tile(page, 3).click()
    page.get_by_role("button", name="Similar rows").click()
    expect_rows(page, [3, 1, 4, 2, 0])
    expect(tile(page, 0)).to_contain_text("0.540")
    page.get_by_role("button", name="Table").click()
    page.reload()
    expect(tile(page, 0)).to_contain_text("0.540")
    tile(page, 2).click()
    page.get_by_role("button", name="Rows with similar side").click()
    expect_rows(page, [2, 3, 4, 1, 0])
    page.get_by_title("Remove similar to row 2").click()
    expect_rows(page, [0, 1, 2, 3, 4])
