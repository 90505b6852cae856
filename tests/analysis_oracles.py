"""What `describe`, `nearest` and `duplicates` must give, worked out from plain lists."""

import warnings

import numpy as np

import chunkwell as cw

SHARES = [0, 0.01, 0.25, 0.5, 0.9, 1]


def stored(path, chunk_size=3000, **columns):
    """Each column is a kind and its values."""
    ds = cw.create(path, {name: kind for name, (kind, _) in columns.items()}, chunk_size=chunk_size)
    with ds.writer() as writer:
        writer.extend({name: values for name, (_, values) in columns.items()})
    return ds


def assert_describes(found, numbers):
    """`numbers` has an axis of places after its first, if the figures have one."""
    numbers = np.asarray(numbers).astype(np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = [np.isnan(numbers).sum(0), np.nanmin(numbers, 0), np.nanmax(numbers, 0)]
        moments = np.nanmean(numbers, 0), np.nanstd(numbers, 0)
        quantiles = np.nanquantile(numbers, SHARES, 0)
    slack = 1e-12 * np.abs(np.nan_to_num(numbers)).max()
    for ours, theirs in zip([found.nans, found.min, found.max], wanted, strict=True):
        assert np.shape(ours) == numbers.shape[1:]
        np.testing.assert_array_equal(np.asarray(ours, np.float64), theirs)
    np.testing.assert_allclose([found.mean, found.std], moments, 1e-9, slack)
    if not (error := found.quantile_error):
        np.testing.assert_allclose(found.quantile(SHARES), quantiles, 1e-9, slack)
        return
    low, high = (np.clip(np.add(SHARES, off), 0, 1) for off in (-error, error))
    assert (np.nanquantile(numbers, low, 0) - slack <= found.quantile(SHARES)).all()
    assert (np.nanquantile(numbers, high, 0) + slack >= found.quantile(SHARES)).all()


def _usable(vectors):
    rows = {
        row: np.asarray(one).astype(float) for row, one in enumerate(vectors) if one is not None
    }
    return {row: one for row, one in rows.items() if one.any() and np.isfinite(one).all()}


def distances(vectors, query, metric):
    """By row, for the rows that can be found."""
    query, norm = np.asarray(query).astype(float), np.linalg.norm
    measure = {
        "cosine": lambda one: 1 - one @ query / norm(one) / norm(query),
        "l2": lambda one: norm(one - query),
        "dot": lambda one: -(one @ query),
    }[metric]
    return {row: measure(one) for row, one in _usable(vectors).items()}


def assert_nearest(rows, found, wanted, k):
    """Rows whose distances differ only by rounding may change places."""
    best = sorted(wanted.values())[:k]
    np.testing.assert_allclose(found, best, 1e-11, 1e-13)
    np.testing.assert_allclose([wanted[row] for row in rows], best, 1e-11, 1e-13)
    assert len({*rows}) == len(rows)
    assert sorted(pairs := list(zip(found, rows, strict=True))) == pairs


def connected(count, links):
    owners = list(range(count))
    for first, second in links:
        old, new = sorted([owners[first], owners[second]], reverse=True)
        owners = [new if one == old else one for one in owners] if old != new else owners
    return equal_groups(owners)


def equal_groups(keys):
    groups = {}
    for row, key in enumerate(keys):
        groups.setdefault(key, []).append(row)
    return [rows for key, rows in groups.items() if len(rows) > 1 and key is not None]


def similar_groups(vectors, threshold):
    usable = _usable(vectors)
    if not (rows := list(usable)):
        return []
    units = np.array([one / np.linalg.norm(one) for one in usable.values()])
    pairs = np.argwhere(units @ units.T >= threshold - 1e-12).tolist()
    return connected(len(vectors), [(rows[a], rows[b]) for a, b in pairs])
