"""What `pack` and `steps` must give, worked out plainly."""

import numpy as np


def joined_rows(documents, length, separator=None, pad=0):
    """The values, `position_ids` and `segment_ids` of each row under `split=True`."""
    elements = [
        (number, element)
        for number, document in enumerate(documents)
        for element in [*document, *([] if separator is None else [separator])]
    ]
    return [_row(elements[at : at + length], length, pad) for at in range(0, len(elements), length)]


def _row(elements, length, pad):
    values, positions, segments = [], [], []
    for at, (number, element) in enumerate(elements):
        goes_on = at and elements[at - 1][0] == number
        positions.append(positions[-1] + 1 if goes_on else 0)
        segments.append(segments[-1] + (not goes_on) if at else 1)
        values.append(element)
    lacking = length - len(elements)
    return values + [pad] * lacking, positions + [0] * lacking, segments + [0] * lacking


def segments_of(batch, name):
    """Each segment's values, after checking the rows' ids."""
    found = []
    for values, positions, ids in zip(
        *(batch[n] for n in (name, "position_ids", "segment_ids")), strict=True
    ):
        sizes = np.bincount(ids)[1:].tolist()
        padding = [0] * (len(ids) - sum(sizes))
        assert all(sizes) and sizes
        assert ids.tolist() == [n for n, size in enumerate(sizes, 1) for _ in range(size)] + padding
        assert positions.tolist() == [at for size in sizes for at in range(size)] + padding
        found += [values[ids == number] for number in range(1, len(sizes) + 1)]
    return found


def at_offsets(episode, step, offsets):
    """A column's value in one step, and its `_is_pad`."""
    wanted = step + np.asarray(offsets)
    nearest = wanted.clip(0, len(episode) - 1)
    if isinstance(episode, list):
        value = [episode[at] for at in nearest] if nearest.ndim else episode[nearest]
    else:
        value = np.array(episode[nearest])
    return value, np.array(wanted != nearest)
