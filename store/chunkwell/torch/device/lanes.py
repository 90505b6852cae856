"""The side streams on which batches are sent, which all of a process's loaders share.

torch caches freed memory for each stream apart, so a new stream for each loop would waste it.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from chunkwell.torch.device.nvjpeg import Decoder

_idle: defaultdict[torch.device, list["Lane"]] = defaultdict(list)


class Lane:
    """A stream and a JPEG decoder, which one thread uses at a time."""

    def __init__(self, device: torch.device) -> None:
        cuda: Any = torch.cuda
        self.stream = cuda.Stream(device, priority=-1)
        self._done = cuda.Event(blocking=True)
        self._decoder: Decoder | None = None

    @property
    def decoder(self) -> Decoder:
        self._decoder = self._decoder or Decoder()
        return self._decoder

    def wait(self) -> None:
        """Sleeps until the stream is done. The stream's own wait would keep a core busy."""
        self._done.record(self.stream)
        self._done.synchronize()


@contextmanager
def on_lane(device: torch.device) -> Iterator[Lane | None]:
    """Runs a block on a lane's stream, and waits for its work. The CPU has no lanes."""
    if device.type != "cuda":
        yield None
        return
    try:
        lane = _idle[device].pop()
    except IndexError:
        lane = Lane(device)
    with torch.cuda.device(device), torch.cuda.stream(lane.stream):
        try:
            yield lane
        finally:
            lane.wait()
            _idle[device].append(lane)
