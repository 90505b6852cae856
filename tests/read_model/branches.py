"""Lists the branches of `read/` and of the read kernels that some histories did not take.

A branch that only raises or reports a problem does not count: damage has tests of its own.
"""

import ast
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import coverage

KERNELS = (
    "chunk.c event_unpacking.c footer.c gather.c jpeg.c kernels.h masks.c permutation.c tiles.c"
)
# Without inlining, each branch is counted once rather than once for each caller.
FLAGS = "-O0", "--coverage", "-fprofile-update=atomic", "-Dalways_inline="
SETTINGS = """
[run]
branch = true
parallel = true
include = */chunkwell/read/*
[report]
exclude_also =
    if TYPE_CHECKING:
    @abstractmethod
"""


# A C statement that has one of these reports damage, a wrong argument or a lack of memory.
_C_ERRORS = re.compile(
    r"\bproblem\b|PyErr_|PyArg_Parse|PyObject_GetBuffer|Py_CLEAR|Py_IS_TYPE|BAD_|CHANGED|NO_MEMORY"
    r'|NO_CHUNK|WRONG_COUNT|WRONG_SIZE|return (false|NULL|-1|")|\bintact\(|\bfits\b|\bagree\b'
    r'|raise_problem|CUT_SHORT|\bread_file\(|: "|\? "'
)
EXEMPT = {
    # These only pass an error on.
    "scan.py": [
        "except CorruptionError",
        "len(places) == 1",
        "error",
        "_open_group(places[",
        "return",
    ],
    # The second is for a pickle that is loaded with no credentials, so that nothing can be read.
    "tables.py": [".row_number(stored)", "spare"],
    "ids.py": ["isinstance(given, str"],
    "subsets.py": ["except (TypeError, ValueError)", "np.zeros(0)"],
    "windowing.py": ['_time_field(view, column, "windows()")', "_checked_times(bounds[row]"],
    "chunks.py": ["except MissingFile", "_open_from_origin(place, "],
    # These read again after finding damage.
    "tiles.py": ["except Damaged", "_paste(tiles.take(own)"],
    "column_plan.py": ["except Damaged", "open_chunks([_place_of(", "chunk.footer.cuts("],
    # The last is for a document of over 2**31 elements.
    "packing.py": ["in given.keys() -", "except ", "problem", "sizes.astype(np.int64"],
    "sequence_survey.py": ["found[name] != found[leader]"],
    "stepping.py": ["raise UsageError("],
    # These test for a failed allocation, or for numbers that no valid file or call has.
    "chunk.c": ["scratch->memory ? size : 0", "if (sample)", "offset < 0 ?"],
    "footer.c": [
        "run < count; run++",
        "run < runs->counts.count",
        "mul_overflow",
        "MAX_SAMPLE_BYTES",
        "low < high",
        "self->rows > 0 ?",
        "self->direct = ",
        "tuple &&",
        "bool exists",
        "found &&",
    ],
    "gather.c": [
        "used && ",
        "if (used)",
        "if (ranges)",
        "found &&",
        "mul_overflow",
        "MAX_SAMPLE_BYTES",
    ],
    "jpeg.c": [
        "sizeof library",
        "0 < size &&",
        "shrunk(size, shrink) - first",
        "library.create &&",
        "shrink == 1",
        "is_span(",
        "if (pixels)",
    ],
    "masks.c": [
        "size == 1 ||",
        "is_item_size(",
        "switch (item_size)",
        "open_runs(",
        "axis->",
        "out.ndim > 1",
    ],
    "tiles.c": ["0 <= within", "side->", "owner < PyTuple"],
    "event_unpacking.c": ["| 128) ? -1", "HAS_AVX2"],  # The second depends on the processor.
}


def _lines_of_errors(source):
    """The lines of blocks that end by raising, and of functions that make an error."""
    lines = set()
    for node in ast.walk(ast.parse(source)):
        makes_one = isinstance(node, ast.FunctionDef) and ast.unparse(node.returns).endswith(
            "Error"
        )
        if makes_one or (
            isinstance(node, ast.If | ast.For | ast.ExceptHandler)
            and isinstance(node.body[-1], ast.Raise)
        ):
            first = node.body[0] if isinstance(node, ast.If | ast.For) else node
            lines.update(range(first.lineno, node.body[-1].end_lineno + 1))
    return lines


def missed_in_python(settings):
    """Yields a file's name, a line's number and its text, for each line with a way not taken."""
    measured = coverage.Coverage(config_file=settings, data_file=settings.with_name(".coverage"))
    measured.combine(keep=True)
    measured.json_report(outfile=str(report := settings.with_name("coverage.json")))
    for name, file in json.loads(report.read_text())["files"].items():
        source, unrun = Path(name).read_text(), file["missing_lines"]
        jumps = [start for start, end in file["missing_branches"] if end not in unrun]
        for number in sorted({*unrun, *jumps} - _lines_of_errors(source)):
            yield Path(name).name, number, source.splitlines()[number - 1].strip()


def missed_in_c(build):
    """Yields the same for the kernels that were built with `FLAGS` under this folder."""
    command = ["gcov", "--branch-probabilities", "--json-format", "--stdout"]
    output = subprocess.check_output([*command, *build.rglob("*.gcda")], text=True)
    counts = defaultdict(int)
    for file in (file for unit in output.splitlines() for file in json.loads(unit)["files"]):
        for line in file["lines"] if Path(file["file"]).name in KERNELS.split() else ():
            taken = [line["count"], *(branch["count"] for branch in line["branches"])]
            for branch, count in enumerate(taken):
                counts[file["file"], line["line_number"], branch] += count
    for name, number in sorted({key[:2] for key, count in counts.items() if not count}):
        lines = Path(name).read_text().splitlines()
        # A statement starts after a line that ends one or opens a block, and ends at a semicolon.
        first = next(
            n for n in range(number - 1, 0, -1) if lines[n - 1].endswith((";", "{", "}", "/"))
        )
        last = next(n for n in range(number, len(lines) + 1) if lines[n - 1].endswith(";"))
        if not _C_ERRORS.search("".join(lines[first:last])):
            yield Path(name).name, number, lines[number - 1].strip()


def missed(settings, build):
    return [
        f"{name}:{number}: {text}"
        for name, number, text in [*missed_in_python(settings), *missed_in_c(build)]
        if not any(part in text for part in EXEMPT.get(name, ()))
    ]
