import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from sequence_oracles import joined_rows, segments_of
from support import assert_same, chunk_files, flip, peak_below, write

TOKENS = cw.Tensor("int32", (None,))


def documents_of(lengths):
    """Each token tells its document and its place."""
    return [np.arange(size, dtype="int32") + 10**6 * n for n, size in enumerate(lengths, 1)]


def stored(path, lengths, kind=TOKENS, **options):
    return write(path, {"tokens": kind}, {"tokens": documents_of(lengths)}, **options)


def as_lists(view):
    return [tuple(values.tolist() for values in row.values()) for row in view]


@given(
    st.lists(st.integers(0, 40), max_size=12),
    st.integers(1, 30),
    st.sampled_from([None, 0, 7]),
    st.sampled_from([0, -1]),
)
def test_documents_are_joined_and_cut(tmp_path_factory, lengths, length, separator, pad):
    ds = stored(tmp_path_factory.mktemp("pack") / "ds", lengths, chunk_size=200)
    view = ds.pack("tokens", length, separator=separator, pad=pad)
    expected = joined_rows([one.tolist() for one in documents_of(lengths)], length, separator, pad)
    assert view.columns == ["tokens", "position_ids", "segment_ids"]
    assert as_lists(view) == expected
    assert as_lists(view[at] for at in range(len(view))) == expected
    assert view[[]]["tokens"].shape == (0, length)


@pytest.mark.parametrize("seed", [None, 3])
def test_whole_documents_each_come_once(new_path, seed):
    lengths = np.random.default_rng(0).integers(0, 40, 900)
    view = stored(new_path(), lengths).pack("tokens", 64, split=False, seed=seed)
    found = [one.tolist() for one in segments_of(view[:], "tokens")]
    assert sorted(found) == [one.tolist() for one in documents_of(lengths) if len(one)]
    assert (view["segment_ids"][:] == 0).mean() < 0.01
    firsts = view["tokens"][:, 0].tolist()
    assert (firsts == sorted(firsts)) == (seed is None)


def test_a_seed_draws_the_order_of_the_documents(new_path):
    ds = stored(new_path(), [3] * 50 + [0, 9])
    orders = [ds.pack("tokens", 8, seed=seed, separator=1)["tokens"][:] for seed in (0, 0, 1)]
    assert_same(orders[0], orders[1])
    assert orders[0].tolist() != orders[2].tolist()
    for tokens in orders:
        pieces = np.split(tokens.ravel(), np.flatnonzero(tokens == 1) + 1)[:-1]
        expected = [one.tolist() for one in documents_of([3] * 50 + [0, 9])]
        assert sorted(one[:-1].tolist() for one in pieces) == sorted(expected)


def test_columns_are_packed_in_step(new_path):
    schema = {"tokens": TOKENS, "mask": cw.Tensor("bool"), "features": cw.Tensor("float16")}
    rows = [
        {"tokens": [5, 6], "mask": [False, True], "features": [[1, 2], [3, 4]], "n": 0},
        {"tokens": [], "mask": [], "features": [], "n": 1},
    ]
    ds = write(new_path(), schema | {"n": cw.Tensor("int64", ())}, rows)
    separator = {"tokens": 9, "mask": True, "features": [7, 8]}
    (row,) = ds.pack(list(separator), 5, separator=separator, pad={"tokens": -1})
    assert {name: values.tolist() for name, values in row.items()} == {
        "tokens": [5, 6, 9, 9, -1],
        "mask": [False, True, True, True, False],
        "features": [[1, 2], [3, 4], [7, 8], [7, 8], [0, 0]],
        "position_ids": [0, 1, 2, 0, 0],
        "segment_ids": [1, 1, 1, 2, 0],
    }


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["text", 4], {}, "column 'text' is Text"),
        (["number", 4], {}, "column 'number' is Tensor"),
        (["gaps", 4], {}, "'gaps', row 1 is None"),
        (["any", 4], {}, "'any', row 2 is one number"),
        (["wide", 4], {}, r"'wide', row 2 has shape \(1, 3\) and row 0 \(1, 2\)"),
        ([["tokens", "other"], 4], {}, "row 1: column 'tokens' has length 3 and column 'other' 1"),
        (
            ["tokens", 3],
            {"split": False, "separator": 1},
            "row 1 has 4 elements with its separator",
        ),
        (["tokens", 0], {}, "length"),
        (["tokens", 1 << 40], {}, "limit"),
        ([[], 4], {}, "at least one column"),
        (["tokens", 4], {"pad": -100}, "pad= cannot give column 'tokens' -100"),
        (["tokens", 4], {"pad": None}, "pad= cannot give"),
        (["tokens", 4], {"separator": [1, 2]}, "not one element"),
        (["tokens", 4], {"separator": {}}, "no value for column 'tokens'"),
        (["tokens", 4], {"pad": {"token": 1}}, "pad= names 'token'"),
        (["position_ids", 4], {}, "adds the column 'position_ids'"),
    ],
)
def test_bad_input_is_refused_when_the_view_is_made(new_path, arguments, options, message):
    columns = {
        "tokens": (cw.Tensor("uint16", (None,)), [[1], [1, 2, 3], [1]]),
        "other": (TOKENS, [[1], [1], [1]]),
        "position_ids": (TOKENS, [[1], [1], [1]]),
        "text": (cw.Text(), ["a", "b", "c"]),
        "number": (cw.Tensor("int64", ()), [1, 2, 3]),
        "gaps": (cw.Tensor("int64", (None,), nullable=True), [[1], None, [1]]),
        "any": (cw.Tensor("int64"), [[1], [2], 3]),
        "wide": (cw.Tensor("int64"), [[[1, 2]], [], [[1, 2, 3]]]),
    }
    ds = write(new_path(), *({name: one[at] for name, one in columns.items()} for at in (0, 1)))
    with pytest.raises(cw.UsageError, match=message):
        ds.pack(*arguments, **options)


@pytest.mark.parametrize("kind", [TOKENS, cw.Tensor("int32", (None,), tile=(9999,))])
def test_only_a_part_of_a_long_document_is_read(new_path, kind):
    view = stored(new_path(), [900_000], kind).pack("tokens", 512)
    view[-1]
    with peak_below(400_000):
        assert_same(view[1000]["tokens"], np.arange(512, dtype="int32") + 1_512_000)


def test_damage_names_the_document_and_spoils_only_the_rows_over_it(new_path):
    ds = stored(path := new_path(), [900_000])
    flip(file := chunk_files(ds, "tokens")[0], 100)
    view = cw.open(path).pack("tokens", 512)
    with pytest.raises(cw.CorruptionError, match=f"'tokens', row 0: .*{file.name}"):
        view[0]
    (batch,) = view.select([100, 0, 200]).stream(4, on_error="skip")
    assert batch["tokens"][:, 0].tolist() == [1_051_200, 1_102_400]


def test_the_batches_before_a_damaged_one_arrive(new_path):
    ds = stored(path := new_path(), [900_000])
    flip(chunk_files(ds, "tokens")[0], 100)
    stream = cw.open(path).pack("tokens", 512).select([100, 200, 0, 300]).stream(1)
    batches = iter(stream)
    assert [next(batches)["tokens"][0, 0] for _ in range(2)] == [1_051_200, 1_102_400]
    with pytest.raises(cw.CorruptionError, match="'tokens', row 0: "):
        next(batches)


def test_a_stream_resumes_after_any_batch(new_path):
    view = stored(new_path(), range(40)).pack("tokens", 16)
    whole = list(view.stream(3, True, seed=1))
    for taken in range(len(whole)):
        stream, resumed = view.stream(3, True, seed=1), view.stream(3, True, seed=1)
        batches = iter(stream)
        first = [next(batches) for _ in range(taken)]
        resumed.load_state_dict(stream.state_dict())
        assert_same([*first, *resumed], whole)
    assert_same(whole, list(view.stream(3, True, seed=1, threads=1)))


def test_a_packed_view_is_a_view(new_path):
    ds = stored(new_path(), np.random.default_rng(0).integers(0, 40, 60), chunk_size=900)
    for options in {}, {"split": False, "seed": 1, "separator": 2}:
        view = ds.select(slice(None, None, -1)).pack("tokens", 48, **options)
        whole, (train, _) = view[:], view.split(0.8, 0.2)
        for name, one in ("all", view), ("joined", cw.concat([train, view.select([2])])):
            one.save(name, replace=True)
            for copy in ds.view(name), pickle.loads(pickle.dumps(one)):
                assert_same(copy[:], one[:])
                copy.stream(2).load_state_dict(one.stream(2).state_dict())
        assert_same(write(new_path(), view.schema, view)[:], whole)
        assert_same(view.pack("tokens", 24)["tokens"][:], whole["tokens"].reshape(-1, 24))
    view = ds.pack("tokens", 48)
    assert_same(view.ids, ds.ids[view["tokens"][:, 0] // 10**6 - 1])
    with pytest.raises(cw.UsageError, match="packed row"), ds.writer() as writer:
        writer.delete(view)


def test_an_epoch_resumes_on_other_ranks_after_the_dataset_has_grown(new_path):
    ds = stored(new_path(), [17] * 40)
    whole = ds.pack("tokens", 16, seed=1)["tokens"][:].tolist()
    first = next(iter(stream := ds.pack("tokens", 16, seed=1).stream(5, True)))["tokens"].tolist()
    with ds.writer() as writer:
        writer.append({"tokens": np.arange(100)})
    for rank in range(3):
        view = ds.pack("tokens", 16, seed=1)
        resumed = view.stream(4, True, rank=rank, world_size=3, uneven="exact")
        resumed.load_state_dict(stream.state_dict())
        first += [row for batch in resumed for row in batch["tokens"].tolist()]
    assert sorted(first) == sorted(whole)
    with pytest.raises(cw.UsageError, match="other rows"):
        ds.pack("tokens", 16, seed=2).stream(5, True).load_state_dict(stream.state_dict())


def test_a_mix_of_packed_views_mixes_by_tokens(new_path):
    short, long = (
        write(new_path(), {"tokens": TOKENS}, {"tokens": [[token] * size] * count})
        for token, size, count in ((1, 8, 640), (2, 320, 40))
    )
    both = cw.concat([short.pack("tokens", 64), long.pack("tokens", 64)])
    stream = both.stream(16, sampler=cw.samplers.Mix([0.3, 0.7], 200))
    assert np.bincount(np.concatenate([b["tokens"] for b in stream]).ravel()).tolist() == [
        0,
        3840,
        8960,
    ]


def test_a_pack_of_a_pack_assembles_each_row_once(new_path):
    ds = stored(new_path(), [1000] * 200)
    view = ds.pack("tokens", 1 << 17).pack("tokens", 128)
    with peak_below(30 << 20):
        assert_same(view["tokens"][:1024], ds.pack("tokens", 128)["tokens"][:1024])
    view = stored(new_path(), [420]).pack("tokens", 20)
    for depth in range(40):
        view = view.pack("tokens", 21 - depth % 2)
    assert_same(view["tokens"][:].ravel(), documents_of([420])[0])
