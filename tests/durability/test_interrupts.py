"""Ctrl-C at each point where Python can deliver it: on entering a function, or after a C call."""

import pytest

from support import SOAK, run_script

SCRIPT = """
    import faulthandler, itertools, os, sys, numpy as np, chunkwell as cw
    from support import numbered

    os.fsync, sys.unraisablehook = lambda _: None, lambda _: None
    place, options, work, stride = sys.argv[1], eval(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    ds = numbered(place, 12, chunk_size=32, storage_options=options)

    def interrupted(point, call):
        points = itertools.count()

        def interrupt(frame, event, _):
            if event in ("call", "c_return") and next(points) == point:
                raise KeyboardInterrupt

        faulthandler.dump_traceback_later(60, exit=True)
        try:
            sys.setprofile(interrupt)
            call()
        except (KeyboardInterrupt, RuntimeError):  # Thread.start can turn one into the other.
            pass
        finally:
            sys.setprofile(None)
        return next(points) > point

    def write(point):
        before, writer = len(ds.refresh()), ds.writer()
        was_hit = interrupted(point, lambda: writer.extend({"id": np.arange(12)}))
        writer.abort() if point % 2 else writer.close()  # A user may catch it, and go on.
        assert ds.refresh()["id"][before:].tolist() in ([], list(range(12)))
        return was_hit

    def stream(point):
        batches = ds.stream(4, threads=2, transform=dict)
        was_hit = interrupted(point, lambda: list(batches))
        assert [batch["id"].tolist() for batch in batches] == np.arange(12).reshape(3, 4).tolist()
        return was_hit

    def read(point):
        was_hit = interrupted(point, lambda: ds._table.storage.read("latest"))
        assert ds.refresh().version == 1
        return was_hit

    print(sum(1 for _ in itertools.takewhile(globals()[work], itertools.count(0, stride))))
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("work", "remote", "stride"),
    [("write", False, 1), ("stream", False, 1), ("read", True, 1), ("stream", True, 7)],
)
def test_nothing_hangs_and_no_row_is_wrong(request, tmp_path, work, remote, stride):
    place = ["ds", None]
    if remote:
        bucket = request.getfixturevalue("bucket")
        place = [bucket.url, bucket.options]
    assert int(run_script(tmp_path, SCRIPT, *place, work, 1 if SOAK else stride, timeout=550)) > 10


@pytest.mark.timeout(300)
def test_ctrl_c_inside_torchs_queues_or_a_fork_ends_the_loop_and_its_workers(tmp_path):
    code = """
        import itertools, multiprocessing, os, signal, sys
        from chunkwell.torch import Loader
        from support import flat, numbered

        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader, parent = Loader(numbered("ds", 4), 1, num_workers=1), os.getpid()

        def interrupt(frame, event, _):
            caller = frame.f_back.f_code.co_name if frame.f_back else ""
            is_locked = (caller, frame.f_code.co_name) == ("put", "__exit__") or caller == "_launch"
            if event == "call" and is_locked and os.getpid() == parent:
                if next(points) == point:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)

        for point in itertools.count():
            points = itertools.count()
            try:
                sys.setprofile(interrupt)
                assert flat(loader) == [0, 1, 2, 3] and next(points) <= point
                break
            except KeyboardInterrupt:
                loader.set_epoch(0)
            assert not multiprocessing.active_children()
        print(point)
    """
    assert int(run_script(tmp_path, code, timeout=250)) > 5


def test_a_fork_holds_its_lock_through_no_python(tmp_path):
    code = """
        import os, sys, chunkwell_encoders.forks as forks

        def interrupt(frame, event, _):
            if event == "call" and frame.f_code.co_filename == forks.__file__:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        os.fork() or os._exit(0)
        print(forks.delaying_forks._is_owned())
    """
    assert run_script(tmp_path, code) == "False\n"


def test_dropping_a_map_or_a_workers_batch_runs_no_python(tmp_path):
    """Python prints and ignores a Ctrl-C that arrives in a finalizer."""
    code = """
        import sys, numpy as np, chunkwell as cw
        from pathlib import Path
        from chunkwell.storage.mapping import map_file
        from chunkwell.torch import Loader
        from support import write

        ds = write("ds", {"x": cw.Tensor("uint8", (1 << 15,))}, {"x": np.ones((2, 1 << 15), "u1")})
        Path("alone").write_bytes(b"mapped")
        with open("alone") as file:
            kept = [map_file(file.fileno(), 6), *Loader(ds, 1, num_workers=1)]
        is_mapped = lambda: [name in Path("/proc/self/maps").read_text() for name in names]
        names, calls = ["/alone", "chunkwell-batch"], []
        assert is_mapped() == [True, True]
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        del kept
        sys.setprofile(None)
        assert (calls, is_mapped()) == ([], [False, False]), (calls, is_mapped())
    """
    run_script(tmp_path, code)
