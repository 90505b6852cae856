"""Opening a dataset, against the first release. Each reads what it wrote, in its own process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import chunkwell as cw
import samples
from harness import each, main, ratios, report
from schemas import SCHEMAS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from releases import FIRST_RELEASE, path_of_release

REPEATS = 100
ROWS = {
    "small": lambda: dict(zip(("image", "label"), samples.small_arrays(), strict=True)),
    "events": samples.event_rows,
    "json": samples.json_rows,
}


def serve(folder):
    """Answers each line of input with the seconds that it took."""
    for name, rows in ROWS.items():
        with cw.create(f"{folder}/{name}", SCHEMAS[name]()).writer() as writer:
            writer.extend(rows())
    samples.event_rows.cache_clear(), samples.json_rows.cache_clear()
    for line in sys.stdin:
        name, _, first_row = line.strip().partition(" ")
        path, start = f"{folder}/{name}", time.perf_counter()
        for _ in range(REPEATS):
            cw.open(path)[0] if first_row else cw.open(path)
        print(time.perf_counter() - start, flush=True)


def opening(folder):
    servers = {}
    for name, path in ("ours", ""), ("first", path_of_release(FIRST_RELEASE, folder)):
        servers[name] = subprocess.Popen(
            [sys.executable, "-c", f"import opening; opening.serve({str(folder / name)!r})"],
            cwd=Path(__file__).parent,
            env={**os.environ, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(server, line):
        print(line, file=server.stdin, flush=True)
        return float(server.stdout.readline())

    for name in ROWS:
        for what in "", " and first row":
            rounds = [[ask(server, name + what) for server in servers.values()] for _ in range(22)]
            ours, first = zip(*rounds[1:], strict=True)
            work = f"{name}, open{what}: time / release 0.1's"
            report(work, ratios(ours, first), at_most=0.5, note=each(ours, REPEATS))
    for server in servers.values():
        server.communicate()


if __name__ == "__main__":
    main(opening)
