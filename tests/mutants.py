"""Mutation testing of the kernels, `read/` and the stream's orders: `python mutants.py [N ...]`.

universalmutator makes the mutants, and a seeded sample of those that compile to other code is
tried. To save time, a mutant meets only the quickest tests and histories that run its line. Given
the numbers of some survivors, it tries those again with far more of them. `make mutants` runs it.
"""

import ast
import contextlib
import importlib
import io
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

import coverage
import pytest
from universalmutator.mutator import mutants_regexp

ROOT = Path(__file__).parents[1]
KERNELS = "encoders/chunkwell_encoders/kernels"
ORDERS = "order", "sampling", "sequences", "sharding", "window"
AREAS = {
    "kernels": (130, sorted(ROOT.glob(f"{KERNELS}/c/*.[ch]"))),
    "read": (120, sorted(ROOT.glob("store/chunkwell/read/*.py"))),
    "orders": (70, [ROOT / f"store/chunkwell/stream/{name}.py" for name in ORDERS]),
}
TESTS = [
    *("store/read", "store/stream", "store/test_dataset_reads.py", "store/test_dataset.py"),
    *("store/storage/test_remote.py", "store/storage/test_cached.py", "formats"),
    "store/maintenance/test_verify.py",
]
# By the start of a C file's name. Every kernel also meets the histories.
KERNEL_TESTS = {
    "event": ["kernels/test_events.py", "codecs/test_events.py", "../store/spikes"],
    "checksums": ["kernels/test_checksums.py"],
    "jpeg": ["kernels/test_jpeg.py"],
    "json": ["kernels/test_json.py", "format/test_tables.py"],
    "masks": ["kernels/test_masks.py"],
    "module": ["kernels/test_linking.py", "kernels/test_gather.py"],
    "permutation": ["kernels/test_permutation.py"],
    "tiles": ["kernels/test_tiles.py", "../store/read/test_tiles.py"],
    "kernels": ["kernels"],
    "": ["kernels/test_gather.py"],
}
HISTORIES = range(60)
IS_RETRY = len(sys.argv) > 1
SECONDS = 25 if IS_RETRY else 4
"""For each mutant, about how long its tests take, and then its histories."""
# Each mutant runs in a fork, which then has only Chunkwell left to import.
SLOW_IMPORTS = "av duckdb hypothesis numcodecs pandas PIL.Image pyarrow.parquet soundfile torch"
COMPILE = [
    "gcc",
    "-O1",
    "-std=gnu11",
    "-fwrapv",
    "-fPIC",
    "-w",
    "-I",
    sysconfig.get_path("include"),
]


def compiled(path):
    """What a source file means, apart from comments, texts and annotations. None if invalid."""
    if path.suffix != ".py":
        sources = [path] if path.suffix == ".c" else sorted(path.parent.glob("*.c"))
        command = [
            *COMPILE,
            "-Werror=implicit-function-declaration",
            "-c",
            *(p.name for p in sources),
        ]
        if subprocess.run(command, cwd=path.parent, capture_output=True).returncode:
            return None
        return [source.with_suffix(".o").read_bytes() for source in sources]
    try:
        compile(tree := ast.parse(path.read_text()), path, "exec")
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        vars(node).update(annotation=None, returns=None)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = None
    return ast.dump(tree)


def candidates(area):
    """Yields (file, line's number, new line) in a seeded order."""
    found = []
    for path in AREAS[area][1]:
        rules = ["universal.rules", "python.rules" if path.suffix == ".py" else "c_like.rules"]
        with contextlib.redirect_stdout(io.StringIO()):
            made = mutants_regexp(path.read_text().splitlines(True), rules, False, False, [], True)
        found += [(str(path.relative_to(ROOT)), number, line) for number, line, *_ in made]
    return random.Random(0).sample(found, len(found))


def in_a_fork(root, seconds, work, *arguments):
    """Whether the work succeeds on the source under `root`. None if it runs out of time."""
    if not (child := os.fork()):
        try:
            os.setsid()
            os.dup2(null := os.open(os.devnull, os.O_WRONLY), 1), os.dup2(null, 2)
            resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
            sys.path[:0] = paths = [str(root / name) for name in ("store", "encoders")]
            os.environ["PYTHONPATH"] = os.pathsep.join(paths)
            os._exit(bool(work(*arguments)))
        finally:
            os._exit(1)
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0] and time.monotonic() < deadline:
        time.sleep(0.05)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)  # With any servers that it started.
    if not ended[0]:
        os.waitpid(child, 0)
    return ended[1] == 0 if ended[0] else None


def run_tests(names, survey=None):
    ignored = f"--ignore={ROOT}/tests/store/read/test_model.py"
    options = [
        f"--maxfail={0 if survey else 1}",
        "-p",
        "no:cacheprovider",
        ignored,
        f"--rootdir={ROOT}",
    ]
    return pytest.main(
        [*options, *(str(ROOT / name) for name in names)], [survey] if survey else []
    )


def run_histories(seeds, around=lambda _: contextlib.nullcontext()):
    importlib.import_module("poison").install()
    for seed in seeds:
        with around(seed):
            importlib.import_module("read_model.history").run(seed, [])


class Survey:
    """Records the seconds of each test and history that passes here, and the lines it runs."""

    def __init__(self, root):
        self.root, self.found = root, {}

    @contextlib.contextmanager
    def around(self, name):
        measured = coverage.Coverage(None, include=["*/chunkwell/read/*", "*/chunkwell/stream/*"])
        start = time.monotonic()
        with measured.collect():
            yield
        seconds, data = time.monotonic() - start, measured.get_data()
        lines = {os.path.relpath(f, self.root): data.lines(f) for f in data.measured_files()}
        self.found[name] = seconds, lines

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with self.around(item.nodeid):
            return (yield)

    def take(self, names, output):
        run_tests(names, self) if names else run_histories(HISTORIES, self.around)
        output.write_text(json.dumps(list(self.found.items())))


def chosen(surveyed, file, number):
    """The quickest of those that run the line, or that read the file if none does."""
    covering = [one for one in surveyed if number in one[1][1].get(file, ())]
    covering = covering or [one for one in surveyed if one[1][1].get(file)] or surveyed
    names, total, seen = [], 0, Counter()
    ranked = []
    for name, (seconds, _) in sorted(covering, key=lambda one: one[1][0]):
        seen[test := str(name).partition("[")[0]] += 1
        ranked.append((seen[test] * (seconds + 0.02), name, seconds))  # A variety of tests first.
    for _, name, seconds in sorted(ranked, key=lambda one: one[0]):
        if total < SECONDS:
            names, total = [*names, name], total + seconds + 0.02
    return names


def link(root):
    module = next((root / KERNELS).glob("_compiled*.so"))
    subprocess.run(["gcc", "-shared", "-o", module, *(root / KERNELS).glob("c/*.o")], check=True)


@contextlib.contextmanager
def mutated(root, file, number, line):
    """Gives whether the mutant compiles to other code than the original."""
    original = (path := root / file).read_text()
    meaning, lines = compiled(path), original.splitlines(True)
    lines[number - 1] = line
    path.write_text("".join(lines))
    try:
        yield compiled(path) not in (None, meaning)
    finally:
        path.write_text(original)
        compiled(path)


def own_copy(folder):
    if not (root := folder / str(os.getpid())).exists():
        for package in "store", "encoders":
            shutil.copytree(ROOT / package, root / package)
        compiled(root / KERNELS / "c/kernels.h")
    return root


def survey(folder, names):
    root = own_copy(folder)
    assert in_a_fork(root, 900, Survey(root).take, names, root / "survey"), f"{names} fail"
    return json.loads((root / "survey").read_text())


def is_valid(folder, mutant):
    with mutated(own_copy(folder), *mutant) as differs:
        return differs


def fate(folder, mutant, tests, seeds):
    with mutated(root := own_copy(folder), *mutant):
        link(root)
        for cached in root.rglob(f"{Path(mutant[0]).stem}.*.pyc"):
            cached.unlink()
        for killer, *work in ("the model", run_histories, seeds), ("a test", run_tests, tests):
            if not (passed := in_a_fork(root, 60 + 4 * SECONDS, *work)):
                return "timed out" if passed is None else f"killed by {killer}"
        return "survived"


def _fate(arguments):
    return fate(*arguments)


def main(folder):
    os.environ["CI"] = "1"  # A mutant must not pass by making a test skip.
    for name in SLOW_IMPORTS.split():
        importlib.import_module(name)
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        groups = [[], *([f"tests/{name}"] for name in TESTS)]
        histories, *others = pool.starmap(survey, [(folder, names) for names in groups], 1)
        tests, sample = [one for some in others for one in some], []
        for area, (count, _) in AREAS.items():
            left, valid = candidates(area), []
            while len(valid) < count:
                some, left = left[:20], left[20:]
                checks = pool.starmap(is_valid, [(folder, one) for one in some], 1)
                valid += [one for one, is_kept in zip(some, checks, strict=True) if is_kept]
            sample += [(area, one) for one in valid[:count]]
        numbers, work = list(map(int, sys.argv[1:])) or range(len(sample)), []
        for area, mutant in map(sample.__getitem__, numbers):
            own = chosen(tests, *mutant[:2])
            if area == "kernels":
                key = next(key for key in KERNEL_TESTS if Path(mutant[0]).name.startswith(key))
                own = [f"tests/encoders/{name}" for name in KERNEL_TESTS[key]]
            elif IS_RETRY:
                mirror = Path(mutant[0].replace("store/chunkwell", "tests/store"))
                mirror = mirror.with_name(f"test_{mirror.name}")
                own += [str(mirror)] * (ROOT / mirror).exists()
            work.append((folder, mutant, own, chosen(histories, *mutant[:2])))
        first_line = (ROOT / (file := work[0][1][0])).read_text().splitlines(True)[0]
        controls = {tuple(own) for _, mutant, own, _ in work if not mutant[0].endswith(".py")}
        unchanged = [(folder, (file, 1, first_line), own, HISTORIES[:3]) for own in controls]
        assert {*pool.map(_fate, unchanged)} <= {"survived"}, "tests fail with no mutant"
        counts = Counter()
        for number, found in zip(numbers, pool.imap(_fate, work), strict=True):
            area, (file, line, text) = sample[number]
            counts[area, found] += 1
            print(number, f"{found}: {Path(file).name}:{line}:", *text.split(), flush=True)
    print(
        *(f"{area}, {found}: {count}" for (area, found), count in sorted(counts.items())), sep="\n"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
