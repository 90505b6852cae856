import json

import pytest
import torch

import chunkwell as cw
from chunkwell.spikes import Augment, Frames
from chunkwell.torch import Loader
from recordings import SENSOR, recording, recordings, sliding
from support import assert_same

ROWS = [recording(number, 3000, 20_000 + 10_000 * number) for number in range(5)]
FRAMES = Frames(SENSOR, "2ms", 5, 0)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_sequences_of_augmented_windows_are_the_same_in_any_workers(new_path, context):
    view = recordings(new_path(), ROWS).windows("events", "10ms")
    augment = Augment(SENSOR, flip_x=0.5, shift=3, drop=0.1, time_jitter=50)
    options = {"shuffle": True, "sampler": cw.samplers.Sequential(), "transform": [augment, FRAMES]}
    options |= {"rank": 1, "world_size": 2}
    stream = view.stream(2, **options)
    expected = [list(stream), list(stream)]
    workers = {"num_workers": 2, "multiprocessing_context": context, "persistent_workers": True}
    with Loader(view, 2, **options, **(workers if context else {})) as loader:
        assert_same([list(loader), list(loader)], expected)
        loader.set_epoch(0)
        first = next(iter(loader))
        assert first["is_first"].dtype == torch.bool
        loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert_same([first, *loader], expected[0])


def test_torchs_own_loader_takes_windows(new_path):
    view = recordings(new_path(), ROWS).windows("events", "10ms")
    (batch,) = torch.utils.data.DataLoader(view, 99, num_workers=1, collate_fn=cw.collate)
    for name in "events", "boxes":
        assert_same(batch[name], [row[name] for row in sliding(ROWS, 10_000, 10_000)])
