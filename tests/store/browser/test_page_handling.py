"""The page's keys, pointer, players and history."""

import re

import pytest
from playwright.sync_api import expect

import chunkwell as cw
from browser_page import expect_rows, hold, tile
from browsing import pixels
from media_files import played, sound, video
from support import events, noise, numbered, until, write


def test_only_a_click_outside_closes_a_row(visit, pets):
    page = visit(pets, "#row=3")
    expect(page.locator("#row-id")).to_have_text(f"id {pets.ids[3]}")
    page.locator("#values dd").first.hover()
    page.mouse.down()
    page.locator("#stage .scene").hover()
    page.mouse.up()
    assert page.locator("#detail").is_visible()
    page.mouse.click(5, 5)
    expect(page.locator("#detail")).to_be_hidden()


def test_pointing_at_a_box_scrolls_to_its_line(visit, new_path):
    boxes = [[n % 25 * 4, n // 25 * 4, 3, 3] for n in range(500)]
    schema = {"image": cw.Image(), "boxes": cw.Boxes()}
    page = visit(write(new_path(), schema, [{"image": noise(80, 100), "boxes": boxes}]), "#row=0")
    for place in 150, 450, 3:
        page.locator(f"#stage [data-object='{place}']").hover()
        expect(line := page.locator("#values .picked")).to_have_attribute("data-object", str(place))
        expect(line).to_be_in_viewport(ratio=0.9)


def test_arrow_keys_that_come_before_a_row_are_kept(visit, pets):
    page = visit(pets)
    _, release = hold(page, "row")
    tile(page, 2).click()
    for key in "ArrowRight", "m", "ArrowRight":
        page.keyboard.press(key)
    release()
    expect(page.locator("#row-title")).to_have_text("Row 4")
    expect(page.locator("#mark-count")).to_have_text("1 row marked")
    assert page.server.marked == [3]


def test_a_players_menu_keeps_the_focus(visit, new_path):
    page = visit(
        write(new_path(), {"x": cw.Tensor("uint8")}, {"x": [noise(9, 10, 11)] * 2}), "#row=0"
    )
    page.get_by_label("Axis").focus()
    for axis in 1, 2:
        page.keyboard.press("ArrowRight")
        expect(page).to_have_url(re.compile(f"row=0.*depth={axis}"))
        expect(page.get_by_label("Axis")).to_be_focused()


def test_the_button_says_whether_slow_frames_are_playing(visit, new_path):
    ds = write(new_path(), {"e": cw.Events((34, 34, 2))}, [{"e": events(300)}])
    page = visit(ds, "#row=0&step=0")
    button, place = page.locator(".play"), page.locator("#stage output")
    expect(button).to_have_text("Play")
    _, release = hold(page, "frames")
    button.click()
    assert button.inner_text() == "Pause"
    release()
    expect(place).to_have_text(re.compile(r"^[1-9]"))
    expect(button).to_have_text("Pause")

    _, release = hold(page, "frames")
    page.get_by_label("time", exact=True).fill("3")
    button.click()
    page.get_by_label("time", exact=True).fill("7")
    release()
    expect(page).to_have_url(re.compile("at=%5B7%5D"))
    page.wait_for_timeout(300)
    assert button.inner_text() == "Play" and place.inner_text().startswith("70 ms")


@pytest.mark.parametrize("name", ["B-frames", "late start"])
def test_a_video_keeps_its_place_between_its_players(visit, new_path, name):
    frames, times = played(video(name))
    page = visit(
        write(new_path(), {"v": cw.VideoFile()}, [{"v": video(name)}]), "#row=0&at=[3,0,0,0]"
    )
    media = page.locator("video")
    shown = """(video, time) => new Promise((resolve) => {
        const draw = () => {
            const canvas = document.createElement("canvas");
            [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
            canvas.getContext("2d").drawImage(video, 0, 0);
            resolve(canvas.toDataURL());
        };
        if (time === null) return draw();
        video.onseeked = draw;
        video.currentTime = time;
    })"""

    def frame_in_video(time=None):
        found = pixels(media.evaluate(shown, time))[..., :3].astype(int)
        return abs(frames - found).mean((1, 2, 3)).argmin()

    page.get_by_label("frame", exact=True).fill("29")
    expect(page).to_have_url(re.compile("at=%5B29"))
    page.get_by_text("Play the file").click()
    has_arrived = "(v, time) => v.currentTime > time && !v.seeking && v.readyState > 1"
    until(lambda: media.evaluate(has_arrived, times[29]))
    until(lambda: frame_in_video() == 29)
    frame_in_video(times[17] + 0.02)
    until(lambda: frame_in_video() == 17)
    page.get_by_text("Frame by frame").click()
    expect(page.locator("#stage output")).to_have_text("17 / 39")


def test_a_click_on_a_waveform_seeks(visit, new_path, monkeypatch):
    monkeypatch.setattr("chunkwell.display.scenes.SOUND_SHOWN", 4000)  # Four seconds are drawn.
    page = visit(write(new_path(), {"s": cw.Audio()}, [{"s": sound("WAV", 80_000)}]), "#row=0")
    expect(audio := page.locator("audio")).to_have_js_property("readyState", 4)
    width = (scene := page.locator("#stage .scene")).bounding_box()["width"]
    scene.click(position={"x": 0.75 * width, "y": 20})
    assert audio.evaluate("audio => audio.currentTime") == pytest.approx(3, abs=0.02)


def test_a_class_that_a_version_lacks_is_not_blamed_on_the_query(visit, new_path):
    ds = numbered(new_path(), 2)
    ds.add_column("label", cw.Label(["a", "b"]), values=[0, 1])
    page = visit(ds)
    page.locator(".class", has_text="b").click()
    page.click("#source")
    page.locator("#sources").get_by_text("Version 1", exact=True).click()
    expect(page.locator("#state")).to_contain_text("version 1 has no class 'b'")
    expect(page.locator("#state")).not_to_contain_text("query")
    expect(page.locator("#source")).to_have_text("main, version 1")
    page.get_by_title("Remove label: b").click()
    expect_rows(page, [0, 1])


def test_a_typed_query_and_the_pages_looks_outlive_other_choices(visit, pets):
    page = visit(pets, color_scheme="light")
    page.fill("#query", "_row > 5")
    page.locator(".class", has_text="dog").click()
    expect_rows(page, [0, 3])
    page.click("#theme")
    page.locator("#size").fill("300")
    page.go_back()
    expect_rows(page, [0, 1])
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 22)")
    expect(page.locator("#size")).to_have_value("300")
    page.get_by_text("Run", exact=True).click()
    expect_rows(page, [6, 7])


def test_page_down_always_moves_a_screen(visit, pets):
    page = visit(pets)
    expect_rows(page, [0])
    height = tile(page, 0).bounding_box()["height"]
    screen = page.evaluate("rows.clientHeight") // height * height
    page.keyboard.press("PageDown")
    assert page.evaluate("rows.scrollTop") == screen
    page.locator("aside").get_by_label("masks").uncheck()
    page.keyboard.press("PageDown")
    assert page.evaluate("rows.scrollTop") == 2 * screen


@pytest.mark.parametrize(("keys", "marked"), [(["m", "ArrowRight"], 3), (["ArrowRight", "m"], 4)])
def test_a_mark_does_not_cancel_a_move(visit, pets, keys, marked):
    page = visit(pets, "#row=3")
    expect(page.locator("#row-place")).to_have_text("4 of 200")
    _, release = hold(page, "row")
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#mark-count")).to_have_text("1 row marked")
    release()
    expect(page.locator("#row-title")).to_have_text("Row 4")
    assert page.server.marked == [marked]
