from contextlib import ExitStack

import numpy as np
import pytest

import chunkwell as cw
from browsing import CHROMIUM, chromium
from support import write


@pytest.fixture(scope="module")
def web_browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(web_browser):
    """Opens a dataset's page, which must raise no error and ask no other server for anything."""
    faults = []

    def open_page(ds, fragment="", size=(1280, 720), **options):
        server = stack.enter_context(ds.browse(open=False))
        context = web_browser.new_context(viewport={"width": size[0], "height": size[1]}, **options)
        page, own = stack.enter_context(context).new_page(), server.url.partition("?")[0]
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith((own, "data:")) or faults.append(r.url))
        page.server = server
        page.goto(server.url + fragment)
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """Row n is grey of level n, with one object. Every third is a dog."""
    schema = {
        "image": cw.Image(),
        "masks": cw.Mask(),
        "boxes": cw.Boxes(),
        "points": cw.Keypoints(1),
        "labels": cw.Labels(["cat", "dog"]),
    }
    (mask := np.zeros((1, 60, 80), bool))[:, 30:50, 10:30] = True
    fixed = {"masks": mask, "boxes": [[40, 20, 30, 30]], "points": [[[10, 10, 2]]]}
    rows = [
        {"image": np.full((60, 80), n, np.uint8), "labels": [int(n % 3 == 0)], **fixed}
        for n in range(200)
    ]
    return write(tmp_path_factory.mktemp("page") / "pets", schema, rows)
