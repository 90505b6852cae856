import re
from pathlib import Path

import pytest

from support import SOAK, start_script


@pytest.mark.parametrize("target", ["chunk", "sample", "manifest", "page", "recording", "text"])
def test_a_parser_gives_a_value_or_its_own_error(tmp_path, record_property, target):
    code = Path(__file__).with_name("fuzz.py").read_text()
    job = start_script(tmp_path, code, target, "-max_total_time=25" if SOAK else "-runs=4000")
    output = "".join(job.communicate(timeout=150))
    assert job.returncode == 0, output[-3000:]
    record_property(f"fuzzed inputs: {target}", int(re.search(r"Done (\d+) runs", output)[1]))
