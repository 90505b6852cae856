"""A seed gives the order and the crops that it gave in earlier releases."""

import pickle

import numpy as np

import chunkwell as cw
from support import assert_same, encoded, noise, run_script, write

STREAMS = """
import pickle
import chunkwell as cw
from chunkwell.crops import Center, Letterbox, Patch, RandomResized

epochs = []
for crop in RandomResized(16), Patch((9, 30)), Center(12, resize=14), Letterbox(20):
    stream = cw.open("ds").stream(4, shuffle=True, seed=7, crop=crop)
    epochs += list(stream), list(stream)
with open("epochs", "wb") as file:
    pickle.dump(epochs, file)
"""


def test_a_seed_gives_the_crops_that_release_0_2_gave(tmp_path, release_0_2):
    schema = {"n": cw.Json(), "image": cw.Image("RGB"), "mask": cw.Mask(), "boxes": cw.Boxes()}
    rows = [
        {
            "n": n,
            "image": encoded(noise(20 + 7 * n, 90 - 5 * n, 3), "jpeg" if n % 3 else "png"),
            "mask": np.tri(20 + 7 * n, 90 - 5 * n, dtype=bool),
            "boxes": [[n, 2, 19, 11 + n]],
        }
        for n in range(11)
    ]
    write(tmp_path / "ds", schema, rows)
    release_0_2(STREAMS)
    expected = pickle.loads((tmp_path / "epochs").read_bytes())
    run_script(tmp_path, STREAMS)
    assert_same(pickle.loads((tmp_path / "epochs").read_bytes()), expected)
