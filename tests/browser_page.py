"""Finds things in the page of `browse`."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from browsing import pixels

expect.set_options(timeout=30_000)


def tile(page, row):
    return page.locator(f"#rows [data-row='{row}']")


def expect_rows(page, rows):
    """The first rows laid out are these."""
    for position, row in enumerate(rows):
        expect(page.locator(f"[data-position='{position}']")).to_have_attribute(
            "data-row", str(row)
        )


def picture(place):
    return pixels(place.locator(".picture").get_attribute("src"))


def run_query(page, text):
    page.fill("#query", text)
    page.keyboard.press("Enter")


def seen(place):
    """The pixels on the screen."""
    return np.asarray(Image.open(io.BytesIO(place.screenshot())).convert("RGB")).astype(int)


def expect_uncut(places):
    """Each element is wide and tall enough for its text."""
    expect(places.first).to_be_visible()
    cut = """all => all.filter(
        (one) => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 1
    ).map((one) => one.textContent)"""
    assert places.evaluate_all(cut) == []


def hold(page, call):
    """Keeps the page's calls of one name waiting. Gives their routes, and a way to let all go."""
    held = []
    page.route(f"**/call/{call}", lambda route: held.append(route))

    def release():
        page.route(f"**/call/{call}", lambda route: route.continue_())
        for route in held:
            route.continue_()

    return held, release
