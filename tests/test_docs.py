import re

import pytest

import chunkwell as cw
from support import DATA, ROOT, needs_data, run_script

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.S) for name, text in PAGES.items()}


@pytest.mark.parametrize("name", sorted(name for name in PAGES if EXAMPLES[name]))
def test_a_pages_examples_run_in_order(tmp_path, name):
    run_script(tmp_path, "\n".join(EXAMPLES[name]))


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (folder / target).exists(), f"{name} links to {target}"


def test_the_demo_runs_without_the_real_files(tmp_path):
    output = run_script(tmp_path, (ROOT / "docs/demo.py").read_text(), "out")
    assert "stand in" in output and output.count("came back exactly") == 2


@needs_data
def test_the_segmenter_learns_from_a_coco_import(tmp_path):
    cw.ingest(DATA / "coco/tiny_coco", tmp_path / "coco")
    output = run_script(tmp_path, (ROOT / "docs/train_segmenter.py").read_text(), "coco", 6)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert len(losses) == 6 and losses[-1] < losses[0] / 2
