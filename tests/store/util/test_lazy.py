import inspect
import typing
from concurrent.futures import ThreadPoolExecutor

import chunkwell as cw
from chunkwell.schema.column import KINDS, KINDS_ON_USE, Column
from chunkwell_encoders.forks import delaying_forks
from support import SCHEMA, assert_same, events, make_row, noise, run_script, write


def test_reading_loads_nothing_for_writing_or_for_other_kinds(tmp_path):
    write(tmp_path / "ds", {"x": cw.Json()}, [{"x": 1}])
    code = """
        import sys, chunkwell as cw
        print(list(cw.open("ds").stream(shuffle=True)), *sys.modules)
    """
    output = run_script(tmp_path, code)
    assert output.startswith("[{'x': [1]}]")
    for unwanted in "write", "maintenance.gc", "schema.pictures", "stream.cropper", "read.tiles":
        assert f"chunkwell.{unwanted}" not in output


def test_a_new_process_finds_every_kind_and_public_name(tmp_path):
    write(tmp_path / "ds", SCHEMA, [make_row(0)])
    code = """
        import sys, chunkwell as cw
        sys.modules.update(dict.fromkeys(["aiohttp", "duckdb", "pyarrow", "torch"]))  # No extras.
        assert cw.spikes.Frames and cw.crops.Center
        assert set(cw.__all__) <= set(dir(cw)) and not hasattr(cw, "Imgae")
        print(cw.open("ds").schema)
        from chunkwell import *
    """
    assert run_script(tmp_path, code) == f"{SCHEMA}\n"
    public = {name: getattr(cw, name) for name in cw.__all__}
    kinds = {n: k for n, k in public.items() if isinstance(k, type) and issubclass(k, Column)}
    assert kinds == KINDS
    assert {n for n, k in kinds.items() if not k.__module__.endswith(".kinds")} == {*KINDS_ON_USE}


def test_no_module_takes_the_fork_lock_while_it_is_imported(tmp_path):
    code = """
        import importlib, pathlib, threading, chunkwell, chunkwell_encoders.forks as forks
        adapters = "__main__", "cli", "lava", "ray", "torch"  # Never imported on first use.

        def import_all():
            for package in chunkwell, importlib.import_module("chunkwell_encoders"):
                folder = pathlib.Path(package.__file__).parent
                for file in folder.rglob("*.py"):
                    parts = file.relative_to(folder).with_suffix("").parts
                    if parts[0] not in adapters and parts[-1] != "__init__":
                        names.append(".".join([package.__name__, *parts]))
                        importlib.import_module(names[-1])
            names.append("all")

        names, thread = [], threading.Thread(target=import_all, daemon=True)
        with forks.delaying_forks:
            thread.start()
            thread.join(40)
            print(names[-1])
    """
    assert run_script(tmp_path, code) == "all\n"


def test_a_kind_whose_first_import_was_interrupted_is_imported_again(tmp_path):
    write(tmp_path / "ds", {"x": cw.Mask()}, [{"x": [True]}])
    code = """
        import sys, chunkwell as cw
        cw.Image
        del sys.modules["chunkwell.schema.pictures"]  # As Python does after Ctrl-C in an import.
        with (ds := cw.open("ds")).writer() as writer:
            writer.append({"x": [False]})
        print(ds.schema == {"x": cw.Mask()}, len(ds))
    """
    assert run_script(tmp_path, code) == "True 2\n"


def test_reads_do_not_wait_while_another_thread_imports(tmp_path):
    schema = {
        "tiled": cw.Tensor("uint8", tile=(2, 2)),
        "halves": cw.Tensor("bfloat16", compression="zstd"),
        "events": cw.Events((34, 34, 2)),
    }
    row = {"tiled": noise(6, 6), "halves": [0.5] * 999, "events": events(100)}
    ds = write(tmp_path / "ds", schema, [row])
    windows = ds.windows("events", "50ms")

    def read():
        return [ds[0], ds["tiled"][0, 1:4], windows[1], windows[:2]]

    expected = read()
    with ThreadPoolExecutor() as pool, delaying_forks:
        assert_same(pool.submit(read).result(timeout=30), expected)


def test_annotations_that_name_classes_loaded_on_use_resolve():
    methods = dict(inspect.getmembers(cw.Dataset, inspect.isfunction))
    hints = {name: typing.get_type_hints(method) for name, method in methods.items()}
    assert hints["writer"]["return"] is cw.Writer
