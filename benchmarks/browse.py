"""The page of `browse`, in Chromium at a laptop's size."""

import functools
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import chunkwell as cw
import samples
from bucket import slow_bucket
from harness import each, main, private_megabytes, ratios, report
from schemas import SCHEMAS

# After `bucket`, which puts the tests' helpers on the path.
from browsing import Client, chromium  # isort: skip

ROWS, ROUNDS, SCREEN = 5000, 7, {"width": 1440, "height": 860}
# Waits until each cell on the screen has its picture, and that has been painted.
WHEN_FULL = """async (selector) => {
  const frame = () => new Promise(requestAnimationFrame);
  const isShown = (cell) => {
    const { top, bottom } = cell.getBoundingClientRect();
    return bottom > 100 && top < innerHeight;
  };
  for (;;) {
    await frame();
    const cells = [...document.querySelectorAll(selector)].filter(isShown);
    const images = cells.map((cell) => [...cell.querySelectorAll("img")]);
    if (!cells.length || !images.every((own) => own.length)) continue;
    await Promise.all(images.flat().map((image) => image.decode()));
    await frame();
    return [performance.now() / 1000, cells.length];
  }
}"""


def photos(folder):
    if not (folder / "photos").exists():
        with cw.create(folder / "photos", SCHEMAS["seg"]()).writer() as writer:
            writer.extend(samples.seg_rows(ROWS))
        labelled = cw.open(folder / "photos")
        classes = cw.Labels([f"class {number}" for number in range(100)])
        labelled.add_column("labels", classes, values=labelled["labels"], replace=True)
        labelled.add_column(
            "boxes", cw.Boxes(), lambda row: list(map(box_of, row["masks"])), "masks"
        )
    return folder / "photos"


def box_of(mask):
    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() or [0] for axis in (1, 0))
    return columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]


def digits(path, count):
    schema = {"image": cw.Tensor("uint8", (28, 28)), "label": cw.Label(list("0123456789"))}
    rng = np.random.default_rng(0)
    with cw.create(path, schema).writer() as writer:
        images = rng.integers(0, 256, (count, 28, 28), np.uint8)
        writer.extend({"image": images, "label": rng.integers(0, 10, count)})
    return path


@contextmanager
def command(path, *options):
    """A new `chunkwell browse`, so that nothing is cached in it. Gives its URL and process id."""
    arguments = [sys.executable, "-m", "chunkwell", "browse", str(path), "--no-open", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def plain_page(folder):
    """The baseline: a screen of the same JPEG files, with no annotations, from a file server."""
    (folder := folder / "plain").mkdir(exist_ok=True)
    cells = []
    for number, row in enumerate(samples.seg_rows(20)):
        (folder / f"{number}.jpg").write_bytes(row["image"])
        cells.append(f'<div class=tile><img src="{number}.jpg" width=228 height=200></div>')
    grid = "display: grid; grid-template-columns: repeat(5, 236px); margin-top: 96px"
    (folder / "index.html").write_text(f'<body style="{grid}">{"".join(cells)}')
    quiet = type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", None
        server.shutdown()


def first_screens(contenders):
    """Seconds from the address to a full screen, and from the server's start, in turns."""
    shown, started, names = {n: [] for n in contenders}, {n: [] for n in contenders}, [*contenders]
    with chromium() as browser:
        for number in range(-1, ROUNDS):
            for name in names[number % len(names) :] + names[: number % len(names)]:
                with browser.new_context(viewport=SCREEN) as context:
                    page, start = context.new_page(), time.perf_counter()
                    with contenders[name]() as (url, _):
                        page.goto(url, wait_until="commit")
                        seconds, cells = page.evaluate(WHEN_FULL, ".tile")
                        assert cells == 20, (name, cells)
                        if number >= 0:
                            shown[name].append(seconds)
                            started[name].append(time.perf_counter() - start)
    return shown, started


def opening(folder):
    few, many = digits(folder / "few", 1000), digits(folder / "many", 1_000_000)
    with slow_bucket(folder) as (options, direct, _):
        cw.copy(photos(folder), "s3://data/photos", storage_options=direct, progress=False)
        flags = [f"--storage-option={key}={value}" for key, value in options.items()]
        shown, started = first_screens(
            {
                "local": lambda: command(photos(folder)),
                "s3": lambda: command("s3://data/photos", *flags),
                "plain": lambda: plain_page(folder),
                "few": lambda: command(few),
                "many": lambda: command(many),
            }
        )
    note = f"{each(started['local'], 1, 's')} from the command's start"
    report(
        "first full screen of 5,000 photos, local: seconds", shown["local"], at_most=1, note=note
    )
    note = f"{each(started['s3'], 1, 's')} from the command's start"
    report("the same from S3, 20 ms away", shown["s3"], note=note)
    work = "local: time / a plain page of the same 20 files"
    report(work, ratios(shown["local"], shown["plain"]), note=each(shown["plain"], 1, "ms"))
    work = "28 x 28 pictures: time with a million rows / with a thousand"
    report(work, ratios(shown["many"], shown["few"]), note=each(shown["many"], 1, "ms"))


def scrolling(folder):
    with chromium() as browser, command(photos(folder)) as (url, _):
        page, screens = browser.new_page(viewport=SCREEN), []
        page.goto(url)
        page.evaluate(WHEN_FULL, ".tile")
        while page.evaluate("rows.scrollTop + rows.clientHeight < rows.scrollHeight - 1"):
            start = page.evaluate("(rows.scrollTop += rows.clientHeight, performance.now() / 1000)")
            screens.append(1000 * (page.evaluate(WHEN_FULL, ".tile")[0] - start))
    note = f"{len(screens)} screens in {sum(screens) / 1000:.0f} s"
    report("through 5,000 photos with no pause: milliseconds to fill a screen", screens, note=note)


def budgets(folder):
    """Each cache, as it first fills and when ten times as much has gone through it."""

    def past(path, budget, work):
        with command(path) as (url, process):
            client, marks, done, number = Client(None, url), [], 0, 0
            for end in budget, 9 * budget, 10 * budget:
                start, first = time.perf_counter(), done
                while done < end:
                    done, number = done + work(client, number), number + 1
                marks.append(
                    ((done - first) / (time.perf_counter() - start), private_megabytes(process))
                )
        (rate, memory), _, (late_rate, late_memory) = marks
        return late_rate / rate, f"memory {memory:.0f} MB, then {late_memory:.0f} MB"

    def tiles(client, number):
        laps, start = divmod(50 * number, ROWS)
        return len(str(client.tiles(client.select(), start, 50, 384 + laps)))

    def query(client, number):
        return 8 * client.call("select", query=f"_row >= {number}")["count"]

    ratio, note = past(photos(folder), 64 << 20, tiles)
    report("thumbnails: rate ten times past their cache / within it", ratio, note=note)
    ratio, note = past(digits(folder / "queried", 1_000_000), 256 << 20, query)
    report("the same for queries that give a million rows", ratio, note=note)


if __name__ == "__main__":
    main(opening, scrolling, budgets)
