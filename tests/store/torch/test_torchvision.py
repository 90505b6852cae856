import re

import pytest

from support import ROOT, run_script


@pytest.mark.may_skip  # It does not import beside torch's CPU wheel, so `make test-newest` has it.
def test_the_guides_example_runs(tmp_path):
    pytest.importorskip("torchvision")
    page = (ROOT / "docs/training.md").read_text()
    (photos,) = re.findall(r"```python\n(from PIL import Image.*?)```", page, re.S)
    (example,) = re.findall(r"```python torchvision\n(.*?)```", page, re.S)
    start = "import numpy as np, torch, chunkwell as cw\nfrom chunkwell.torch import Loader\n"
    start += "import multiprocessing\nmultiprocessing.set_start_method('fork')\n"
    run_script(tmp_path, start + photos + example)
