"""Steps that stream: every order, on any ranks, threads and workers, with clips and crops."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import soxr

import chunkwell as cw
from chunkwell import samplers
from chunkwell.spikes import Frames
from chunkwell.transforms import Normalize
from crop_oracles import assert_like_pillows, by_formula, clipped_corners, geometry
from read_model.exports import assert_file_holds
from read_model.model import draw_picks, need, small_view, step
from support import assert_same


def _draw_order(rng, subject):
    """Options for an order, and what an epoch holds: a list of its rows, or a set that it draws
    from, or None if it has each row once."""
    count, names = len(subject.rows), list(subject.columns)
    picks, length = draw_picks(rng, subject) or [0], rng.randint(1, subject.most_rows)
    weights, shuffle = np.isin(np.arange(count), picks), {"shuffle": rng.random() < 0.5}
    orders = [
        ({}, list(range(count))),
        ({"shuffle": True}, None),
        ({"shuffle": "full"}, None),
        ({"shuffle": "window"}, None),
        ({"sampler": picks}, picks),
        ({"sampler": samplers.Bucketed(rng.choice(names), rng.randint(1, 3))}, None),
        ({"sampler": samplers.WithReplacement(weights, length)}, {*picks}),
        ({"sampler": samplers.WithReplacement(None, length)}, {*range(count)}),
        ({"sampler": samplers.Balanced("id", None, length)}, {*range(count)}),
        ({"sampler": samplers.Sequential("id"), **shuffle}, None),
    ]
    orders += [({"sampler": samplers.Bucketed(name)}, None) for name in subject.names("timed")]
    if all(row.length is not None for row in subject.rows):
        orders += [({"sampler": samplers.Sequential(), **shuffle}, None)] * 2
    if subject.parts[:1] and subject.parts[0]:
        mix = samplers.Mix([1] + [0] * (len(subject.parts) - 1), length)
        orders += [({"sampler": mix}, {*range(subject.parts[0])})] * 3
    return rng.choice(orders)


def _draw_stream(rng, subject):
    """Options that change no value, and the function that makes a stream from options."""
    options = {
        "seed": rng.randrange(9),
        "threads": rng.choice([None, 0, 0, 1, 3]),
        "prefetch_bytes": rng.choice([1, "32MiB"]),
        "window_bytes": rng.choice([2000, 50_000, "256MiB"]),
        "batch_size": rng.choice([1, 3, 16, 200])
        if len(subject.rows) < 99
        else rng.choice([16, 200]),
    }
    if rng.random() < 0.3 and os.environ.get("WITH_TORCH"):
        from chunkwell.torch import Loader

        return options, partial(Loader, subject.ds, num_workers=rng.choice([0, 1, 2]))
    return options, subject.ds.stream


def _in_numpy(value):
    if isinstance(value, dict):
        return {name: _in_numpy(own) for name, own in value.items()}
    if isinstance(value, list):
        return list(map(_in_numpy, value))
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        return value.float().numpy().astype("bfloat16")
    return value.numpy() if hasattr(value, "numpy") else value


def _rows_of(batches):
    for batch in batches:
        columns = _in_numpy(batch)
        yield from (_row_at(columns, place) for place in range(len(columns["id"])))


def _row_at(values, place):
    if isinstance(values, dict):
        return {name: _row_at(own, place) for name, own in values.items()}
    return values[place] if type(values) is list else values[place, ...]


def _check_rows(subject, rows, check):
    """Each row must pass `check` against one of the model's rows that have its id."""
    by_id = defaultdict(list)
    for row in subject.rows:
        by_id[int(row.cells["id"].value)].append(row)
    for found in rows:
        *others, last = by_id[int(found["id"])]
        for row in others:
            with suppress(AssertionError, AttributeError, TypeError, ValueError):
                check(found, row)
                break
        else:
            check(found, last)


def _check_whole(subject, found, row, names=None):
    for name in names or subject.columns:
        value, expected = found[name], row.cells[name].value
        is_stacked_label = isinstance(expected, int) and isinstance(value, np.ndarray)
        assert_same(value, np.array(expected) if is_stacked_label else expected)


def _ids(subject, picks):
    return subject.values("id", picks).tolist()


def _unchanged(row):
    return row


@step(10)
def epoch(history, subject):
    rng = history.rng
    subject = subject if len(subject.rows) < 2 * subject.most_rows else small_view(rng, subject)
    need(subject.rows)
    (order, held), (options, make) = _draw_order(rng, subject), _draw_stream(rng, subject)
    ranks = rng.choice([1, 1, 2, 3])
    options |= order | {"world_size": ranks, "uneven": "exact"}
    if rng.random() < 0.2:
        listed = [name for name, column in subject.columns.items() if not column.stacked_as]
        options |= {"transform": _unchanged, "ragged": listed}
    streams = [make(rank=rank, **options) for rank in range(ranks)]
    by_rank = list(map(list, streams))
    assert {len(batches) for batches in by_rank} == {len(streams[0])}
    rows = list(_rows_of(chain.from_iterable(zip(*by_rank, strict=True))))
    _check_rows(subject, rows, partial(_check_whole, subject))
    ids = [int(row["id"]) for row in rows]
    if isinstance(held, list):
        assert ids == _ids(subject, held)
    elif isinstance(held, set):
        assert len(ids) == order["sampler"].num_samples and {*ids} <= {*_ids(subject, list(held))}
    else:
        assert Counter(ids) == Counter(_ids(subject, range(len(subject.rows))))

    stopped, resumed = (make(rank=0, **options) for _ in range(2))
    if taken := len(list(islice(stopped, rng.randrange(len(stopped))))):
        resumed.load_state_dict(stopped.state_dict())
        assert_same(list(_rows_of(resumed)), list(_rows_of(by_rank[0][taken:])))
    stopped.close()


def _streamed(history, subject, names, **options):
    """A view of the columns, and its rows from a stream with these options."""
    rng = history.rng
    view = small_view(rng, subject, [n for n in subject.columns if n not in ("id", *names)])
    need(view.rows)
    drawn, make = _draw_stream(rng, view)
    rows = list(_rows_of(make(shuffle=rng.random() < 0.5, ragged=names, **drawn, **options)))
    assert Counter(int(row["id"]) for row in rows) == Counter(_ids(view, range(len(view.rows))))
    return view, rows


def _span(clip):
    return (clip.length - 1) * clip.stride + 1


def _clips_of(value, clip, beside=()):
    """Each clip that may be taken from a value, `beside` the clips that must start with it."""
    span = _span(clip)
    spare = max(len(value) - max(map(_span, [clip, *beside])), 0)
    starts = {"random": range(spare + 1), "center": [spare // 2]}.get(clip.start, [clip.start])
    return (value[start : start + span : clip.stride] for start in starts)


def _draw_clip(rng):
    return cw.Clip(
        rng.choice([1, 2, 30]), rng.choice([1, 1, 3]), rng.choice(["random", "center", 1])
    )


@step(4)
def clips(history, subject):
    rng, arrays = history.rng, need(subject.names("array"))
    names, start = rng.sample(arrays, min(len(arrays), rng.choice([1, 2]))), _draw_clip(rng).start
    drawn = {name: replace(_draw_clip(rng), start=start) for name in names}
    need(all(getattr(row.cells[name].value, "ndim", 1) for row in subject.rows for name in names))

    def facts(value):
        return None if value is None else (value.dtype, value.shape, value.tobytes())

    def check(found, row):
        by_length = defaultdict(list)
        for name in names:
            if (value := row.cells[name].value) is None:
                assert_same(found[name], None)
            else:
                by_length[len(value)].append(name)
        for alike in by_length.values():
            beside = [drawn[name] for name in alike]
            choices = [map(facts, _clips_of(row.cells[n].value, drawn[n], beside)) for n in alike]
            assert tuple(facts(found[name]) for name in alike) in zip(*choices, strict=True)

    _check_rows(*_streamed(history, subject, names, clips=drawn), check)


@step(2)
def other_forms(history, subject):
    name = history.rng.choice(need(subject.names("file")))
    column = subject.columns[name]
    form = "bytes" if column.has("media") else history.rng.choice(["bytes", "pil"])

    def check(found, row):
        value = row.cells[name].value
        if form == "bytes" or value is None:
            assert_file_holds(found[name], column, row.cells[name])
        elif isinstance(found[name], list):
            assert_same(list(map(np.array, found[name])), list(value))
        else:
            assert_same(np.array(found[name]), value)

    _check_rows(*_streamed(history, subject, [name], decode={name: form}), check)


def _cropped_events(value, found, size):
    (top, left), (height, width), flipped = geometry(found)
    x, y = value["x"] - left, value["y"] - top
    kept = value[(x >= 0) & (x < width) & (y >= 0) & (y < height)]
    kept["x"] = np.floor((kept["x"] - left + 0.5) * size[1] / width + 1e-9)
    kept["y"] = np.floor((kept["y"] - top + 0.5) * size[0] / height + 1e-9)
    kept["x"] = size[1] - 1 - kept["x"] if flipped else kept["x"]
    return kept


def _check_cropped(found, name, kind, value, crop):
    size, cropped, fill = tuple(crop.size), found[name], (crop.fill or {}).get(name, 0)
    if value is None:
        assert cropped is None
    elif isinstance(kind, cw.Events):
        assert_same(cropped, _cropped_events(value, found, size))
    elif isinstance(kind, cw.Boxes):
        corners = np.concatenate([cropped[:, :2], cropped[:, :2] + cropped[:, 2:]], 1)
        assert np.allclose(corners, clipped_corners(value, found, size), atol=1e-3)
    elif isinstance(kind, cw.Mask | cw.Tensor):
        assert_same(cropped, by_formula(value, found, size, fill))
    else:
        pairs = (
            [(cropped, value)] if isinstance(kind, cw.Image) else zip(cropped, value, strict=True)
        )
        for pixels, whole in pairs:
            if isinstance(crop, cw.crops.Patch):
                exact = by_formula(np.atleast_3d(whole).transpose(2, 0, 1), found, size)
                assert_same(np.atleast_3d(pixels), exact.transpose(1, 2, 0))
            else:
                assert_like_pillows(pixels, whole, found)


def _is_stack(name, row):
    return getattr(row.cells[name].value, "ndim", 3) == 3


@step(10)
def crops(history, subject):
    rng, columns = history.rng, subject.columns
    alone = [[name] for name in subject.names("sensor", "media") if not columns[name].has("file")]
    alone += [[n] for n, c in columns.items() if type(c.kind) is cw.Tensor and c.kind.tile]
    names = rng.choice(need([*filter(None, [subject.names("picture")] * 2), *alone]))
    grids = [name for name in names if not isinstance(columns[name].kind, cw.Boxes)]
    is_tensor = type(columns[names[0]].kind) is cw.Tensor

    def can_crop(row):
        values = [row.cells[name].value for name in grids]
        return any(one is not None and (one.size or one.dtype.names) for one in values)

    picks = need([at for at, row in enumerate(subject.rows) if can_crop(row)])
    if len(picks) < len(subject.rows):
        subject = subject.view(subject.ds.select(picks), picks)
    size = rng.choice([(8, 8), (12, 16), (40, 30)])
    makers = [cw.crops.RandomResized, cw.crops.Center, cw.crops.Letterbox, cw.crops.Patch]
    if is_tensor:
        size, makers = (5, 4, 7)[: len(columns[names[0]].kind.tile)], [cw.crops.Patch]
    stacks = [
        n
        for n in grids
        if isinstance(columns[n].kind, cw.Mask) and all(map(partial(_is_stack, n), subject.rows))
    ]
    if stacks and rng.random() < 0.4:  # As a volume.
        names = grids = stacks[:1]
        size, makers, stacks = (rng.choice([2, 4]), 7, 30), [cw.crops.Patch], []
        picks = need([at for at, row in enumerate(subject.rows) if can_crop(row)])
        subject = subject.view(subject.ds.select(picks), picks)
    fills = {n: 1 for n in grids if isinstance(columns[n].kind, cw.Mask) and rng.random() < 0.3}
    crop = rng.choice(makers)(size, columns=names, fill=fills)
    videos = [name for name in grids if isinstance(columns[name].kind, cw.Video | cw.VideoFile)]
    clipped = {name: cw.Clip(2, 2, "center") for name in videos + stacks if rng.random() < 0.7}

    views = {"a": crop, "b": rng.choice(makers)(size[::-1], columns=names, fill=fills)}
    has_views = rng.random() < 0.3

    def check(found, row):
        for name in names:
            value = row.cells[name].value
            if name in clipped and value is not None:
                (value,) = _clips_of(value, clipped[name])
            for own, one in [(found[v], views[v]) for v in views] if has_views else [(found, crop)]:
                _check_cropped(own, name, columns[name].kind, value, one)

    given = views if has_views else crop
    _check_rows(*_streamed(history, subject, names, crop=given, clips=clipped), check)


@step(3)
def built_in_transforms(history, subject):
    """A whole batch must give what each of the model's values gives alone."""
    rng, columns = history.rng, subject.columns
    suited = [n for n in subject.names("sensor") if isinstance(columns[n].kind, cw.Events)]
    suited += [n for n, one in columns.items() if isinstance(one.kind, cw.Image | cw.Mask)]
    name, function = rng.choice(need(suited)), Normalize(0.5, 2, dtype="float64")
    if isinstance(kind := columns[name].kind, cw.Events):
        function = Frames(kind.sensor_size, rng.choice([None, 50_000]), 4, rng.choice([None, 0]))

    def check(found, row):
        value = row.cells[name].value
        assert_same(found[name], None if value is None else function(value))

    _check_rows(*_streamed(history, subject, [name], transform={name: function}), check)


@step(2)
def resampled(history, subject):
    name = need([n for n, one in subject.columns.items() if isinstance(one.kind, cw.Audio)])[0]
    clips = history.rng.choice([{}, {name: cw.Clip(99, 2, 700)}])
    # The model's windows lack the samples beside them, which a change of rate depends on.
    rate = 8000 if subject.ds._table.has_windows else history.rng.choice([4000, 8000, 11_025])

    def check(found, row):
        if (value := row.cells[name].value) is None:
            return assert_same([found[name], found[f"{name}_rate"]], [None, None])
        expected = value if rate == 8000 else soxr.resample(value, 8000, rate)
        assert found[f"{name}_rate"] == (rate / 2 if clips else rate)
        np.testing.assert_allclose(
            found[name], expected[700::2][:99] if clips else expected, atol=1e-4
        )

    options = {"decode": {name: cw.Resample(rate)}, "clips": clips}
    _check_rows(*_streamed(history, subject, [name], **options), check)
