import importlib.util
import re
from pathlib import Path

import pytest

from support import ROOT, SOAK, build_kernels, start_script

KERNEL_TARGETS = [
    "chunk",
    "pieces",
    "runs",
    "sample",
    "page",
    "jpeg",
    "png",
    "shuffle",
    "media_index",
]
RUNTIME = "asan_with_fuzzer.so"
SANITIZERS = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def fuzz(folder, target, limit, env=None):
    """The number of inputs that were tried."""
    job = start_script(
        folder, Path(__file__).with_name("fuzz.py").read_text(), target, limit, env=env
    )
    output = "".join(job.communicate(timeout=170))
    assert job.returncode == 0, output[output.find("ERROR") :][:3000] + output[-3000:]
    assert re.search(r"DONE +cov: [1-9]", output), "the fuzzer saw no coverage"
    return int(re.search(r"Done (\d+) runs", output)[1])


@pytest.mark.parametrize("target", [*KERNEL_TARGETS, "manifest", "recording", "text"])
def test_a_parser_gives_a_value_or_its_own_error(tmp_path, record_property, target):
    limit = "-max_total_time=25" if SOAK else "-runs=4000"
    record_property(f"fuzzed inputs: {target}", fuzz(tmp_path, target, limit))


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """An environment in which the kernels run under AddressSanitizer and UBSan."""
    module = build_kernels(ROOT, SANITIZERS, tmp_path_factory.mktemp("sanitized"))
    return {
        "SANITIZED_KERNELS": str(module),
        # The sanitizer's runtime and libFuzzer in one. A separate runtime would hide coverage.
        "LD_PRELOAD": str(Path(importlib.util.find_spec("atheris").origin).parents[1] / RUNTIME),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
    }


@pytest.mark.may_skip
@pytest.mark.skipif(not SOAK, reason="only `make soak` builds the kernels with sanitizers")
@pytest.mark.parametrize("target", KERNEL_TARGETS)
def test_no_damage_takes_a_kernel_out_of_bounds(tmp_path, record_property, sanitized, target):
    tried = fuzz(tmp_path, target, "-max_total_time=60", sanitized)
    record_property(f"fuzzed inputs under AddressSanitizer: {target}", tried)
