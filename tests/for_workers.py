"""Transforms for worker processes, which cannot import a test's module unless they are forked."""

import os
import signal
from pathlib import Path

import numpy as np
import torch


def wide(row, rng):
    return {"id": row["id"], "x": torch.full((3000,), float(row["id"])), "r": rng.random()}


def ids_and_ones(rows):
    return np.array([row["id"] for row in rows]), torch.ones(9000, dtype=torch.bfloat16)


class Awkward(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code} {detail}")


def explode(kind, arguments, row):
    if row["id"] == 301:
        raise kind(*arguments)
    return row


def die_once(marker, row):
    if row["id"] == 200 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return row


def private_bytes(row):
    status = Path("/proc/self/status").read_text() if row["id"] % 1000 == 0 else "RssAnon: 0"
    return {"id": row["id"], "kB": int(status.split("RssAnon:")[1].split()[0])}


def swell(sizes, row):
    return {**row, "x": np.zeros((sizes[row["id"]],) * 2, bool)}
