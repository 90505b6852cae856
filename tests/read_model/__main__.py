"""Runs the histories of the seeds given, each a number or `first:stop`."""

import logging
import os
import sys
import warnings
from contextlib import nullcontext

import poison
from both_kernels import unlinked
from read_model.history import run

poison.install()
logging.getLogger("chunkwell").setLevel(logging.ERROR)
warnings.simplefilter("ignore")
bounds = [list(map(int, argument.split(":"))) for argument in sys.argv[1:]]
seeds = [seed for ends in bounds for seed in (ends if len(ends) == 1 else range(*ends))]
for seed in seeds:
    log = []
    try:
        with unlinked() if os.environ.get("UNLINKED_KERNELS") else nullcontext():
            run(seed, log)
    except BaseException:
        print(*log, sep="\n", flush=True)
        raise
print(f"{len(seeds)} histories agreed with the model")
