"""The public docstrings are complete, their examples run, and the reference pages match them."""

import doctest
import inspect
import subprocess
import sys
import typing

import jedi
import pytest

import chunkwell as cw
import reference
from chunkwell.importers.kinds import SourceKind
from chunkwell.stream.options import StreamOptions
from chunkwell.torch import Loader
from support import ROOT

DOCUMENTED = {}
for _, value in reference.public_objects():
    DOCUMENTED[value.__name__] = value
    DOCUMENTED |= {f"{value.__name__}.{n}": m for n, m in reference.own_members(value).items()}
WITH_EXAMPLES = [name for name, value in DOCUMENTED.items() if ">>>" in (value.__doc__ or "")]


def arguments(function):
    """Its parameters' names, with the keys of typed `**options` in place of those."""
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        options = typing.get_args(parameter.annotation)
        is_typed = parameter.kind == parameter.VAR_KEYWORD and options
        names |= options[0].__annotations__.keys() if is_typed else {name}
    return names - {"self"}


def described(value, section):
    return [p.arg_name.lstrip("*") for p in reference.parse(value).params if p.args[0] == section]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_describes_each_argument_field_and_result(name):
    value = DOCUMENTED[name]
    assert value.__doc__ and not value.__doc__.startswith(f"{name}(")  # As dataclasses make up.
    if function := reference.function_of(value):
        assert sorted(described(value, "param")) == sorted(arguments(function))
        if inspect.signature(function).return_annotation not in (None, inspect.Signature.empty):
            assert "Returns" in value.__doc__ or "Yields" in value.__doc__
    elif inspect.isclass(value):
        fields = [field for field in inspect.get_annotations(value) if field[0] != "_"]
        assert set(fields) <= set(described(value, "attribute"))


def run_example(name, names):
    example = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, names, name, None, 0)
    outcome = doctest.DocTestRunner().run(example, clear_globs=False)
    assert outcome.attempted and not outcome.failed
    return example.globs


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_gives_what_it_shows(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    names = run_example("create", {})
    if name != "create":
        run_example(name, names)


@pytest.mark.parametrize("page", reference.PAGES)
def test_a_reference_page_is_up_to_date(page):
    assert (ROOT / "docs" / page).read_text() == reference.PAGES[page](), "run `make docs`"


def test_typed_options_are_those_that_the_calls_take():
    from chunkwell.importers.detect import KINDS
    from chunkwell.importers.plan import Settings

    hints = typing.get_type_hints(cw.Stream.__init__)
    keywords = arguments(cw.Stream.__init__) - {"dataset", "batch_size", "shuffle"}
    assert typing.get_type_hints(StreamOptions) == {name: hints[name] for name in keywords}
    assert keywords < arguments(Loader.__init__)
    ours, theirs = (inspect.signature(call).parameters for call in (cw.ingest, Settings))
    assert all(ours[name].default == theirs[name].default for name in theirs.keys() - {"context"})
    assert typing.get_args(SourceKind) == tuple(KINDS)


MISSPELT = {
    "ds.stream(8, sead=1)": (TypeError, "stream.. got an .* 'sead'; did you mean 'seed'"),
    "ds.stream(batchsize=8)": (TypeError, "'batchsize'; did you mean 'batch_size'"),
    "Loader(ds, 8, colums=['x'])": (TypeError, "Loader.. got .* 'colums'; did you mean 'columns'"),
    "Loader(ds, zzz=1)": (TypeError, "'zzz'; it takes dataset, batch_size, .* timeout"),
    "cw.ingest('a.csv', 'b', delimeter=';')": (cw.InputError, "did you mean 'delimiter'"),
    "cw.ingest([{'x': 1}], 'b', shema={})": (cw.InputError, "did you mean 'schema'"),
    "ds.stream(8, on_error='ignore')": (cw.UsageError, "on_error is one of"),
    "ds.stream(8, shuffle='windows')": (cw.UsageError, "shuffle is one of"),
    "cw.Image('rgba')": (cw.SchemaError, "mode is None or one of"),
}
CORRECT = [
    "ds.stream(8, True, seed=1, crop=cw.crops.Center(8), sampler=range(3), pad={'x': -1})",
    "Loader(ds, 8, 2, columns=['x'], sampler=cw.samplers.Bucketed('x'), uneven='drop')",
    "cw.ingest('a.csv', 'b', delimiter=';', kind='table', media=['photo'])",
    "ds['x'].shape(0), ds[0]['x'], ds[:2]['x'], ds[[1, 0]]['x'], ds[np.arange(2)]['x']",
    "ds.schema['x'].names; ds['x'].raw(np.int64(0)); ds.writer().update(np.int64(0), {})",
    "import torch; torch.utils.data.DataLoader(ds, 2, collate_fn=cw.collate)",
    "stats: cw.Stats = ds.stream(transform=cw.spikes.Frames((4, 4, 2), steps=2)).stats",
    "stages = [abs, {'x': np.flip}]; ds.stream(transform=stages)",
]


@pytest.mark.parametrize("call", MISSPELT)
def test_a_misspelt_option_is_named_at_run_time(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    error, message = MISSPELT[call]
    with pytest.raises(error, match=message):
        eval(call, {"cw": cw, "Loader": Loader, "ds": cw.create("a", {"x": cw.Json()})})
    assert not (tmp_path / "b").exists()


def test_the_type_checker_finds_each_misspelt_option_and_nothing_else(tmp_path):
    start = ["import numpy as np, chunkwell as cw", "from chunkwell.torch import Loader"]
    lines = [*start, "ds = cw.open('a')", *CORRECT, *MISSPELT]
    (tmp_path / "user.py").write_text("\n".join(lines))
    # From the root, so that it finds the source and reuses the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170).stdout
    errors = [line.split(":") for line in output.splitlines() if ": error:" in line]
    assert {lines[int(error[1]) - 1] for error in errors} == set(MISSPELT), output


def test_file_options_are_refused_for_a_python_source(tmp_path):
    with pytest.raises(cw.UsageError, match="cannot apply include=, columns="):
        cw.ingest([{"x": 1, "y": 2}], tmp_path / "ds", include="*.jpg", columns=["x"])
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("cw.open('a').stream(wind", "window_bytes="),
        ("Loader(ds, wind", "window_bytes="),
        ("Loader(ds, num_w", "num_workers="),
        ("cw.ingest('a', 'b', delim", "delimiter="),
        ("cw.crops.Center(8, inst", "instances="),
    ],
)
def test_an_editor_completes_an_option(tmp_path, monkeypatch, typed, completed):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    code = f"import chunkwell as cw\nfrom chunkwell.torch import Loader\n{typed}"
    assert completed in [found.name for found in jedi.Script(code).complete()]
