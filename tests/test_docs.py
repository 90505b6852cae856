import re

import numpy as np
import pytest

import chunkwell as cw
from recordings import aedat3
from support import DATA, ROOT, lay_out, needs_data, run_script

PATHS = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PAGES = {page.name: page.read_text() for page in PATHS}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.S) for name, text in PAGES.items()}


@pytest.mark.parametrize("name", sorted(name for name in PAGES if EXAMPLES[name]))
def test_a_pages_examples_run_in_order(tmp_path, name):
    if name == "curation.md":
        if not DATA.exists():
            pytest.skip(f"the real files are not in {DATA}")
        (tmp_path / "coco").symlink_to((DATA / "coco/tiny_coco").resolve())
    run_script(tmp_path, "\n".join(EXAMPLES[name]))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PATHS:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", PAGES[page.name]):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name} links to {file}#{anchor}")
    assert broken == []


def test_the_demo_runs_without_the_real_files(tmp_path):
    output = run_script(tmp_path, (ROOT / "docs/demo.py").read_text(), "out")
    assert "stand in" in output and output.count("came back exactly") == 2


@needs_data
def test_the_segmenter_learns_from_a_coco_import(tmp_path):
    cw.ingest(DATA / "coco/tiny_coco", tmp_path / "coco")
    output = run_script(tmp_path, (ROOT / "docs/train_segmenter.py").read_text(), "coco", 6)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert len(losses) == 6 and losses[-1] < losses[0] / 2


@needs_data
def test_the_spiking_network_learns_from_labelled_recordings(tmp_path):
    """N-MNIST's digits, one after another, in the files that DVS Gesture comes as."""
    digits, files = list(cw.ingest(DATA / "events/nmnist", tmp_path / "digits")), {}
    for split, places in ("train", range(5)), ("test", range(5, 7)):
        shown = [digits[7 * label + place] for place in places for label in range(10)]
        labels = "class,startTime_usec,endTime_usec\n"
        for number, row in enumerate(shown):
            row["events"]["t"] += (start := 400_000 * number)
            row["events"]["x"], row["events"]["y"] = (3 * row["events"][axis] for axis in "xy")
            labels += f"{row['label'] + 1},{start},{start + 300_000}\n"
        files[f"{split}.aedat"] = aedat3(np.concatenate([row["events"] for row in shown]))
        files |= {f"{split}_labels.csv": labels, f"trials_to_{split}.txt": f"{split}.aedat"}
    lay_out(tmp_path / "in", files)
    output = run_script(tmp_path, (ROOT / "docs/train_spiking.py").read_text(), "in", "ds", 8)
    assert float(output.split()[-1]) > 0.4, output


@needs_data
def test_photos_are_embedded_by_a_model_of_dinov2s_form(tmp_path):
    """Its weights are random, so that nothing is downloaded."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path / "model")
    with (ds := cw.ingest(DATA / "coco/tiny_coco", tmp_path / "coco")).writer() as writer:
        writer.extend(ds.select([2]))
    output = run_script(tmp_path, (ROOT / "docs/embed_photos.py").read_text(), "coco", "model")
    assert any({"2", str(len(ds) - 1)} <= {*line.split()} for line in output.splitlines())
    assert ds.refresh().nearest("emb", ds[2]["emb"], 2)["distance"][:].max() < 1e-6
    assert ds.nearest("emb", ds[2]["emb"], 3)["distance"][2] > 1e-6
