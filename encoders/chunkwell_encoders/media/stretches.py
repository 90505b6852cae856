"""Cuts a compressed sound into stretches, each of which decodes alone to exactly its samples.

A decoder needs some of what comes before a stretch, whose samples are skipped. Each stretch is
tried when the file is stored, and a file has none unless they all gave the right samples.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.media import mp3
from chunkwell_encoders.media.sound_decoding import CHECKPOINT_STEP, file_blocks

_MP3_PHASES = 4
"""mpg123 adds in an order that repeats after this many frames, and that decides the last bit."""


class Stretch(NamedTuple):
    samples: int
    start: int
    end: int
    """With `start`, a range of the file's bytes, or for PyAV of its packets."""
    skip: int
    silent: int = 0
    """How many empty frames go before an MP3's bytes."""


def digest(samples: Array) -> int:
    return checksum(samples.tobytes())


def bytes_blocks(soundfile: Any, header: bytes, data: bytes, stretch: Stretch) -> Iterator[Array]:
    """Decodes a stretch's bytes: an Ogg file's pages, after its `header`, or an MP3's frames."""
    file = header + data if header else mp3.primed(data, stretch.silent)
    return file_blocks(soundfile, file, False)


def proven(
    guesses: Iterable[Stretch], digests: Iterable[int], decode: Callable[[Stretch], Iterable[Array]]
) -> list[Stretch]:
    """Returns the stretches if each decodes to its digest, and otherwise an empty list.

    A `skip` that was guessed wrongly is mended, if the samples are the last that are decoded.
    """
    found: list[Stretch] = []
    for stretch, wanted in zip(guesses, digests, strict=True):
        samples = np.concatenate([*decode(stretch)] or [np.zeros(0)])
        skips = stretch.skip, max(len(samples) - stretch.samples, 0)
        right = (skip for skip in skips if digest(samples[skip:][: stretch.samples]) == wanted)
        if (skip := next(right, None)) is None:
            return []
        found.append(stretch._replace(skip=skip))
    return found


def mp3_guesses(file: bytes, part: mp3.Part, count: int) -> Iterator[Iterator[Stretch]]:
    """Yields the ways in which the `count` samples of a part could lie in its frames."""
    offsets, size = part.offsets, part.frame_samples
    reservoir = np.cumsum([0, *np.diff(offsets) - mp3.header_size(file, offsets[0])])

    def stretches(lead: int, phase: int) -> Iterator[Stretch]:
        for position in range(lead, lead + count, CHECKPOINT_STEP):
            samples = min(CHECKPOINT_STEP, lead + count - position)
            # A frame overlaps the two before it, whose data may start earlier still.
            needed = reservoir[min(max(position // size - 2, 0), len(reservoir) - 1)]
            first = max(int(reservoir.searchsorted(needed - mp3.MAX_RESERVOIR, "right")) - 1, 0)
            end = min(-(-(position + samples) // size), len(offsets) - 1)
            silent = 1 + (first + phase) % _MP3_PHASES
            skip = position + (silent - first) * size
            yield Stretch(samples, offsets[first], offsets[end], skip, silent)

    leads = (part.tag.delay + mp3.DECODER_DELAY, mp3.DECODER_DELAY, 0) if part.tag else (0,)
    return (stretches(*pair) for pair in product(leads, range(_MP3_PHASES)))


def ogg_guess(pages: list[tuple[int, int]], count: int, before: int, after: int) -> list[Stretch]:
    """Groups an Ogg file's pages, given as (end offset, samples so far) from its header on.

    Each stretch starts at least `before` samples early, and ends `after` pages late.
    """
    positions = np.array([0, *(position for _, position in pages[1:-1]), count])
    stretches, first = [], 0
    for last in range(1, len(pages)):
        samples = int(positions[last] - positions[first])
        is_long = samples >= max(CHECKPOINT_STEP, 2 * before) and positions[last] < count
        if is_long or last == len(pages) - 1:
            early = max(int(positions.searchsorted(positions[first] - before, "right")) - 1, 0)
            end, skip = (
                pages[min(last + after, len(pages) - 1)][0],
                positions[first] - positions[early],
            )
            stretches.append(Stretch(samples, pages[early][0], end, int(skip)))
            first = last
    return stretches
