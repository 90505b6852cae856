"""Times contenders in turns within one run, and prints their ratios beside the targets."""

import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def interleave(contenders, rounds=7, before=None, clock=time.perf_counter):
    """Seconds per round for each contender, after a warm-up. The order rotates between rounds."""
    names = list(contenders)
    times = {name: [] for name in names}
    for number in range(-1, rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            if before:
                before()
            gc.collect()
            start = clock()
            contenders[name]()
            if number >= 0:
                times[name].append(clock() - start)
    return times


def ratios(top, bottom):
    return [a / b for a, b in zip(top, bottom, strict=True)]


def report(work, values, at_least=None, at_most=None, note=""):
    """Prints a table row: the median, the range over the rounds, and whether the target is met."""
    values = values if isinstance(values, list) else [values]
    middle = statistics.median(values)
    spread = f" ({min(values):.3g} to {max(values):.3g})" if len(values) > 1 else ""
    target = ""
    if at_least is not None:
        target = f"at least {at_least}" + ("" if middle >= at_least else ": **missed**")
    if at_most is not None:
        target = f"at most {at_most}" + ("" if middle <= at_most else ": **missed**")
    print(f"| {work} | {middle:.3g}{spread} | {target} | {note} |", flush=True)


def each(times, count, unit="µs"):
    """The median time for one of `count` items, as text."""
    value = statistics.median(times) / count * {"µs": 1e6, "ms": 1e3, "s": 1}[unit]
    return f"{float(f'{value:.3g}'):,.10g} {unit}"


def files_in(folder):
    return [file for file in Path(folder).rglob("*") if file.is_file()]


def bytes_in(folder):
    return sum(file.stat().st_size for file in files_in(folder))


def evict(folder):
    """Takes a folder's files out of the page cache, but for pages that a process has mapped."""
    for file in files_in(folder):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_megabytes(pid="self"):
    """Anonymous memory. Mapped chunks are the page cache's, shared and reclaimable."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def in_new_process(function, *arguments):
    """Runs a benchmark module's function where nothing else has used memory."""
    module = Path(sys.modules[function.__module__].__file__).stem
    code = f"import json, {module}; print(json.dumps({module}.{function.__name__}(*{arguments!r})))"
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, timeout=900))


def main(*benchmarks):
    """Runs the benchmarks named on the command line, or all, in one scratch folder."""
    print("| Work | Measured | Target | Note |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="chunkwell-bench-") as folder:
        for benchmark in benchmarks:
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(Path(folder))
