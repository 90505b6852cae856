"""Times each shortcut of shortcuts.toml: `python shortcuts.py [part of a name ...]`.

A copy of the source with the shortcut edited out takes turns with an unedited copy, each in its own
process. Both must give the same results.
"""

import json
import math
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import tomllib

from harness import ratios, report

ROOT = Path(__file__).parents[1]
PACKAGES = "store", "encoders"
SHORTCUTS = tomllib.loads(Path(__file__).with_name("shortcuts.toml").read_text())
# A process's own speed varies with where its memory lies, so several pairs of them take part.
PAIRS, LEAST_ROUNDS, SECONDS_A_PAIR = 3, 2, 0.7


def edited(root, edits):
    """The text of each file that the edits change. Each must find its old text exactly once."""
    texts = {}
    for name, old, new in edits:
        (path,) = (found for top in PACKAGES for found in (root / top).glob(f"*/{name}"))
        text = texts.get(path) or path.read_text()
        assert text.count(old) == 1, f"{name} has {old!r} {text.count(old)} times"
        texts[path] = text.replace(old, new)
    return texts


def copy_of_source(root, edits):
    sys.path.append(str(ROOT))
    from hatch_build import KERNELS, compile_kernels

    shutil.rmtree(root, ignore_errors=True)
    for package in PACKAGES:
        shutil.copytree(ROOT / package, root / package)
    texts = edited(root, edits)
    for path, text in texts.items():
        path.write_text(text)
    if any(path.suffix != ".py" for path in texts):
        shutil.copy(compile_kernels(root, root / "build"), root / "encoders" / KERNELS)
    return root


def serve(root, folder, name, pipe):
    """Answers "time" with the seconds that the work takes, and "results" with its first ones."""
    sys.path[:0] = [str(root / package) for package in PACKAGES]
    import chunkwell
    from shortcut_work import WORK
    from workloads import drain

    assert Path(chunkwell.__file__).is_relative_to(root)
    work = WORK[name](folder)
    for request in iter(pipe.recv, None):
        getattr(work, "prepare", int)()
        start = time.perf_counter()
        found = drain(work()) if request == "time" else list(islice(work(), 3))
        pipe.send(found or time.perf_counter() - start)
    for own in folder.glob(f"* {os.getpid()}"):
        shutil.rmtree(own)


@contextmanager
def serving(*arguments):
    """Gives a function that sends a new process a request, and returns its answer."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (process := context.Process(target=serve, args=(*arguments, theirs))).start()
    theirs.close()
    try:
        yield lambda request: ours.send(request) or ours.recv()
        ours.send(None)
    finally:
        ours.close()
        process.join()


def results(root, folder, name):
    """From a process of their own: sending them would leave the heap in another state."""
    with serving(root, folder, name) as ask:
        return ask("results")


def slowdowns(whole, without, folder, name):
    """For each pair of processes, the median of the time without a shortcut over that with it."""
    np.testing.assert_equal(*(results(root, folder, name) for root in (whole, without)))
    medians = []
    for pair in range(PAIRS):
        order = (whole, without)[:: (-1) ** pair]
        with ExitStack() as stack:
            asks = {root: stack.enter_context(serving(root, folder, name)) for root in order}
            times, end = {root: [] for root in order}, math.inf
            while len(times[whole]) <= LEAST_ROUNDS or time.monotonic() < end:
                for root in order[:: (-1) ** len(times[whole])]:
                    times[root].append(asks[root]("time"))
                end = min(end, time.monotonic() + SECONDS_A_PAIR)
        medians.append(statistics.median(ratios(times[without], times[whole])[1:]))
    return medians


def main():
    from bucket import slow_bucket

    print("| Shortcut | Time without it / with it | Target | On |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="chunkwell-bench-") as name:
        folder = Path(name)
        whole = copy_of_source(folder / "whole", [])
        with slow_bucket(folder) as (slow, direct, requests):
            (folder / "bucket.json").write_text(json.dumps([slow, direct]))
            for title, shortcut in SHORTCUTS.items():
                if any(part in title for part in sys.argv[1:] or [""]):
                    without = copy_of_source(folder / "without", shortcut["off"])
                    work = shortcut["work"]
                    report(title, slowdowns(whole, without, folder, work), 1.1, note=work)
                    requests()  # Empties the proxy's log.


if __name__ == "__main__":
    main()
