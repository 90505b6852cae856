import numpy as np
import pytest

import chunkwell as cw
from support import SOAK, run_script, write

PAST_THE_LIMITS = """
    import resource, struct, zlib, numpy as np, chunkwell as cw
    from support import encoded

    nested = []
    for _ in range(100_000):
        nested = [nested]
    png = encoded(np.zeros((1, 1), np.uint8))
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    jpeg = encoded(np.zeros((1, 1), np.uint8), "jpeg")
    at = jpeg.index(b"\\xff\\xc0") + 5
    jpeg = jpeg[:at] + struct.pack(">HH", 60_000, 60_000) + jpeg[at + 4 :]
    huge = np.broadcast_to(np.uint8(0), (200_000, 100_000))
    cases = [(kind, huge) for kind in (cw.Tensor("int16"), cw.Mask(), cw.Image(), cw.Image("RGB"))]
    cases += [(cw.Image(), png), (cw.Image(), jpeg), (cw.Mask(), png), (cw.Json(), nested)]
    writers = [cw.create(str(n), {"x": kind}).writer() for n, (kind, _) in enumerate(cases)]

    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    attempts = [lambda w=w, v=v: w.append({"x": v}) for w, (_, v) in zip(writers, cases)]
    attempts += [
        lambda: cw.Tensor("uint8", (1,) * 33),
        lambda: cw.create("wide", dict.fromkeys(map(str, range(10_001)), cw.Text())),
    ]
    for attempt in attempts:
        try:
            attempt()
            print("accepted")
        except cw.SchemaError as error:
            print(error)
"""


def test_past_each_limit_the_refusal_is_quick_under_a_memory_cap(tmp_path):
    messages = run_script(tmp_path, PAST_THE_LIMITS).splitlines()
    causes = ["16 GiB"] * 4 + ["pixels"] * 3 + ["254 deep", "up to 32", "10,000"]
    assert [m for cause, m in zip(causes, messages, strict=True) if cause not in m] == []


@pytest.mark.timeout(600)
@pytest.mark.may_skip
@pytest.mark.skipif(not SOAK, reason="it needs 10 GiB of memory, so only `make soak` runs it")
def test_a_3_gib_sample_round_trips(new_path, record_property):
    sample = np.arange(3 << 27, dtype=np.int64).reshape(3, -1)
    column = write(new_path(), {"x": cw.Tensor("int64", compression="lz4")}, [{"x": sample}])["x"]
    assert np.array_equal(column[0], sample)
    assert np.array_equal(column[0, 2, -5:], sample[2, -5:])
    record_property("3 GiB samples read back", 1)
