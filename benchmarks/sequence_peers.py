"""The peers of `sequences.py` that run in the peers' environment. It prints seconds an epoch."""

import json
import sys
import time

import litdata
import numpy as np
from litdata.streaming.item_loader import TokensLoader

_tokens = None  # For forked workers.


def _stretch(first):
    yield np.array(_tokens[first : first + (1 << 22)])


def prepare(folder):
    global _tokens
    _tokens = np.load(f"{folder}/flat.npy", mmap_mode="r")
    options = {"chunk_size": 1 << 24, "num_workers": 1, "start_method": "fork"}
    firsts = [*range(0, len(_tokens), 1 << 22)]
    litdata.optimize(_stretch, firsts, f"{folder}/litdata", item_loader=TokensLoader(), **options)


def epochs(folder, length, batch):
    """Times an epoch for each line that it is sent. Rows are stacked with no DataLoader."""
    for seed, _ in enumerate(sys.stdin):
        rows = litdata.StreamingDataset(
            f"{folder}/litdata", item_loader=TokensLoader(length), shuffle=True, seed=seed
        )
        start, some, count = time.perf_counter(), [], 0
        for row in rows:
            some.append(row)
            if len(some) == batch:
                count, some = count + len(np.stack(some)), []
        print(json.dumps((time.perf_counter() - start) / count), flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
