"""Which kernels are in use, and how the compiled ones sit in the process."""

import os
import platform
import sys
import threading

import numpy as np
import pytest

from both_kernels import compiled, unlinked
from chunkwell_encoders import kernels
from chunkwell_encoders.codecs.mask import MaskCodec
from chunkwell_encoders.codecs.text import BytesCodec
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.compression import Compressor
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.kernels import linking, reference
from support import encoded, events, noise, start_script

pytestmark = pytest.mark.skipif(not compiled, reason="the kernels are not built")


def test_the_kernels_are_built_and_in_use_unless_turned_off():
    in_use = reference if os.environ.get("CHUNKWELL_KERNELS") == "0" else compiled
    for name in reference.__all__:
        assert getattr(kernels, name) is getattr(in_use, name)


@pytest.mark.may_skip
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="other wheels may hide them"
)
def test_the_checksum_and_decompressors_are_found():
    with unlinked():
        assert all(linking.address_of(codec) for codec in range(4))


@pytest.mark.parametrize(("setting", "in_use"), [("0", "reference"), ("", "compiled")])
def test_version_says_which_is_in_use_and_a_stream_on_the_reference_warns_once(
    tmp_path, setting, in_use
):
    code = """
        from chunkwell.cli.main import main
        from support import flat, numbered
        ds = numbered("ds", 5)
        assert flat(ds.stream(2)) == flat(ds.stream(3)) == [0, 1, 2, 3, 4]
        main()
    """
    job = start_script(tmp_path, code, "--version", env={"CHUNKWELL_KERNELS": setting})
    output, errors = job.communicate(timeout=60)
    assert job.returncode == 0 and f"kernels: {in_use}" in output
    assert errors.count("reference kernels") == (in_use == "reference")


def calls():
    linking.link_jpeg()
    recording, mask = events(16_000), np.tri(500, dtype=bool).ravel()
    fields, sensor = [recording[name] for name in "txyp"], (34, 34, 2)
    piece, runs = compiled.pack_events(*fields, sensor), MaskCodec("bool", None).encode(mask)[0]
    body, *footer = build_chunk(
        Samples.of_parts([bytes(99_000)], [(99_000,)]), BytesCodec(), Compressor("lz4")
    )
    chunk = compiled.Chunk(compiled.Footer(*footer), 0, None, ((0, body),))
    batch = (chunk,), np.zeros(9, np.int32), np.zeros(9, np.int64)
    compiled.gather(*batch, None, False)  # The first use of lz4 goes through Python.
    return {
        "checksum_blocks": (bytes(99_000), np.full(99, 1000)),
        "gather": (*batch, None, False),
        "gather_into": (*batch, np.empty((9, 99_000), np.uint8)),
        "pack_events": (*fields, sensor),
        "unpack_events": (piece, 3, recording.copy()),
        "unpack_events_between": (piece, 3, 0, 0, 99_000, recording.copy()),
        "count_events": (
            *fields,
            sensor,
            (2**32,) * 3,
            np.array([16_000, 0, 10**6, 1, 10**6]).tobytes(),
            np.empty(2312, int),
            10**6,
            False,
        ),
        "augment_events": (*fields, sensor, (1, 1), (0, 0, 0), 2, 0, 9, b"", recording.copy()),
        "find_runs": (mask, 10**6),
        "crop_runs": (
            runs,
            1,
            np.zeros(1, np.int64),
            *[(500, 0, 500)] * 2,
            False,
            mask.reshape(500, 500).copy(),
        ),
        "jpeg_region": (encoded(noise(200, 200), "jpeg"), (200, 200, 1), 1, (0, 0, 200, 200)),
        "gather_boxes": (*batch, np.tile([99_000, 0, 1, 99_000, 0], 9), np.empty(99_000, np.uint8)),
        "unfilter_png": (bytes(99_000), 3, np.empty((99, 999), np.uint8)),
        "pack_rgb": (bytes(400_000), 100, True, np.empty(300_000, np.uint8)),
        "paint_runs": (runs, mask.copy()),
    }


def test_another_thread_runs_during_each_kernel():
    """With no switch forced, a waiting thread gets the GIL only when a call lets go of it."""
    interval, arguments = sys.getswitchinterval(), calls()
    sys.setswitchinterval(1000)
    try:
        for name in arguments:
            gate, ran = threading.Lock(), []
            gate.acquire()
            thread = threading.Thread(target=lambda g=gate, r=ran: r.append(g.acquire()))
            thread.start()
            gate.release()
            for _ in range(20_000):
                if not ran:
                    getattr(compiled, name)(*arguments[name])
            assert ran, name
            thread.join()
    finally:
        sys.setswitchinterval(interval)
