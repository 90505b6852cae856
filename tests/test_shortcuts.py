"""Keeps benchmarks/shortcuts.toml in step with the source and with the docs."""

import importlib

import pytest

from support import ROOT


@pytest.fixture
def shortcuts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("shortcuts")


def test_every_shortcut_can_still_be_switched_off(shortcuts):
    for name, shortcut in shortcuts.SHORTCUTS.items():
        texts = shortcuts.edited(ROOT, shortcut["off"])
        assert texts or name == "nothing, as a control"
        for path, text in texts.items():
            assert text != path.read_text()
            if path.suffix == ".py":
                compile(text, path, "exec")


def test_the_architecture_names_every_shortcut(shortcuts):
    page = " ".join((ROOT / "docs/architecture.md").read_text().split())
    assert [name for name in shortcuts.SHORTCUTS if name not in page] == []
