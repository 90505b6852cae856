"""Footers, chunks and batches of samples."""

from itertools import accumulate, count, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import (
    DAMAGED,
    after_each_checksum,
    agreed,
    compiled,
    mutated,
    needs_compiled,
    outcome,
    read_block,
    read_every_way,
    sealed,
    unlinked,
)
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.format import footer as footers
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.compression import Compressor
from chunkwell_encoders.format.integers import pack
from chunkwell_encoders.format.samples import Samples, shape_table
from chunkwell_encoders.kernels import reference
from support import noise

COMPRESSIONS = [None, "lz4", "zstd", "blosc", "zlib"]
SIZES = st.sampled_from([None, 0, 1, 4, 8, 127, 128, 300, 1024, 5000])
RUNS = st.lists(st.tuples(SIZES, st.sampled_from([1, 1, 2, 40])), min_size=1, max_size=12)


def samples_of(runs, flatness=1, seed=0):
    sizes = [size for size, count in runs for _ in range(count)]
    return [
        None if size is None else (noise(size, seed=seed + place) // flatness).tobytes()
        for place, size in enumerate(sizes)
    ]


def shape_of(sample):
    return None if sample is None else (len(sample),)


def built(samples, compression=None):
    compressor = compression and Compressor(compression)
    data, shapes = [sample or b"" for sample in samples], list(map(shape_of, samples))
    return build_chunk(Samples.of_parts(data, shapes), TensorCodec("uint8", (None,)), compressor)


def chunks_of(kernels, files, start=0):
    chunks = []
    for body, footer, digest in files:
        chunks.append(kernels.Chunk(kernels.Footer(footer, digest), start, body, ((0, body),)))
        start = chunks[-1].end
    return chunks


def batch_of(kernels, chunks, rows):
    rows, owners = np.array(rows, np.int64), np.empty(len(rows), np.int32)
    used, missing = kernels.locate(chunks, rows, owners)
    assert not missing
    return used, owners, rows


@settings(max_examples=150)
@given(
    st.lists(st.tuples(RUNS, st.sampled_from(COMPRESSIONS)), min_size=1, max_size=3),
    st.sampled_from([1, 100]),
    st.sampled_from([0, 2**40]),
    st.randoms(use_true_random=False),
)
def test_samples_and_parts_come_back_from_only_the_listed_ranges(layouts, flatness, start, random):
    groups = [samples_of(runs, flatness, seed) for seed, (runs, _) in enumerate(layouts)]
    files = [built(group, layout[1]) for group, layout in zip(groups, layouts, strict=True)]
    everything = [sample for group in groups for sample in group]
    rows = random.choices(range(len(everything)), k=12) + list(range(len(everything)))[:45]
    wanted = [everything[row] for row in rows]
    spans = np.array([sorted(random.choices(range(len(s or b"") + 1), k=2)) for s in wanted])

    def read(kernels, spans):
        chunks = chunks_of(kernels, files, start)
        used, *batch = batch_of(kernels, chunks, [start + row for row in rows])
        kernels.measure(used, *batch, (sizes := np.empty((2, len(rows)), np.int64).T).T)
        ranges = np.frombuffer(kernels.stored_ranges(used, *batch, spans), np.int64).reshape(-1, 3)
        fetched = []
        for owner, chunk in enumerate(used):
            own = sorted(ranges[ranges[:, 0] == owner, 1:].tolist())
            ends = accumulate((end for _, end in own), max)
            held = tuple((a, chunk.file[a:b]) for (a, _), b in zip(own, ends, strict=True))
            fetched.append(kernels.Chunk(chunk.footer, chunk.start, None, held))
        found = kernels.gather(tuple(fetched), *batch, spans, False)
        return found, kernels.shapes(used, *batch), sizes.tolist(), ranges.tolist()

    found, shapes, sizes, _ = agreed(read, None)
    assert found == wanted and shapes == list(map(shape_of, wanted))
    assert sizes == [[len(sample or b"")] * 2 for sample in wanted]
    parts = [(sample or b"")[a:b] for sample, (a, b) in zip(wanted, spans, strict=True)]
    assert agreed(read, spans)[0] == parts


@given(
    st.lists(st.tuples(st.integers(-5, 900), st.integers(1, 400)), max_size=6), st.integers(0, 7)
)
def test_runs_of_rows_may_break_anywhere_and_lack_chunks(runs, opened):
    values = noise(900, 4)
    files = [built(list(map(bytes, third))) for third in np.split(values, 3)]
    rows = np.array([row for first, count in runs for row in range(first, first + count)], np.int64)
    is_open = np.array([0 <= row < 900 and opened >> row // 300 & 1 for row in rows], bool)

    def read(kernels):
        chunks = [one for at, one in enumerate(chunks_of(kernels, files)) if opened >> at & 1]
        used, missing = kernels.locate(chunks, rows, owners := np.empty(len(rows), np.int32))
        out = np.empty((is_open.sum(), 4), np.uint8)
        kernels.gather_into(used, owners[is_open], rows[is_open], out)
        return missing, (owners >= 0).tolist(), out.tolist()

    assert agreed(read) == ((~is_open).sum(), is_open.tolist(), values[rows[is_open]].tolist())


@given(
    st.sampled_from([1, 4, 8, 100, 128, 3000]),
    st.sampled_from(COMPRESSIONS),
    st.booleans(),
    st.lists(st.integers(0, 1399), max_size=20),
)
def test_equal_samples_fill_an_array(size, compression, is_decoded, rows):
    values, rows = noise(1400, size) // 50, [*rows, *range(1400), *rows]
    files = [built(list(map(bytes, half)), compression) for half in np.split(values, 2)]

    def fill(kernels, width):
        chunks = chunks_of(kernels, files)
        if is_decoded:
            first = chunks[0]
            chunks[0] = kernels.Chunk(first.footer, 0, None, (), first.read(0, first.footer.size))
        out = np.zeros((len(rows), width), np.uint8)
        kernels.gather_into(*batch_of(kernels, chunks, rows), out)
        return out.tobytes()

    assert agreed(fill, size) == values[rows].tobytes()
    assert agreed(fill, size + 1) == DAMAGED


@pytest.mark.parametrize("size", [1, 4, 8, 12])
def test_rows_of_a_decoded_chunk_may_come_between_neighbours_in_another(size):
    values = noise(20, size)
    files = [built(list(map(bytes, half))) for half in np.split(values, 2)]

    def fill(kernels, rows):
        first, second = chunks_of(kernels, files)
        decoded = kernels.Chunk(second.footer, 10, None, (), second.read(0, second.footer.size))
        out = np.zeros((len(rows), size), np.uint8)
        kernels.gather_into(*batch_of(kernels, [first, decoded], rows), out)
        return out.tobytes()

    for rows in product([3, 4, 5, 15, 16], repeat=4):
        assert agreed(fill, rows) == values[list(rows)].tobytes()


@given(
    st.lists(st.tuples(st.integers(1, 90), st.booleans()), max_size=12),
    st.lists(st.integers(-2, 400), max_size=30),
)
def test_rows_are_found_among_uneven_chunks_of_which_some_are_not_open(layout, rows):
    files = [built([b"x"] * count) for count, _ in layout]
    starts = [0, *accumulate(count for count, _ in layout)]
    spans = [range(at, at + n) for at, (n, is_open) in zip(starts, layout, strict=False) if is_open]
    expected = [next((span.start for span in spans if row in span), None) for row in rows]

    def find(kernels):
        chunks = [c for c, (_, kept) in zip(chunks_of(kernels, files), layout, strict=True) if kept]
        owners = np.empty(len(rows), np.int32)
        used, missing = kernels.locate(chunks, np.array(rows, np.int64), owners)
        singly = [kernels.find_chunk(chunks, row) for row in rows]
        assert singly == [None if owner < 0 else used[owner] for owner in owners]
        return [chunk and chunk.start for chunk in singly], missing

    assert agreed(find) == (expected, expected.count(None))


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2**33) | st.integers(0, 3),
            st.none() | st.lists(st.integers(0, 2**40), max_size=5).map(tuple),
            st.sampled_from([1, 1, 50]),
        ),
        min_size=1,
        max_size=45,
    )
)
def test_positions_past_32_bits_and_shapes_of_any_rank(runs):
    sizes = np.array([size for size, _, count in runs for _ in range(count)])
    shapes = [shape for _, shape, count in runs for _ in range(count)]
    if not sizes.any():
        return
    tables = footers.encode_positions(sizes, True) + footers.encode_shapes(shape_table(shapes))
    tables += footers.encode_blocks(*np.zeros((3, 0), int)) + footers.encode_cuts([])
    spans = len(sizes) // footers.SPAN_BLOCKS * (len(set(sizes)) == 1)
    file = b"", *footers.encode_footer(tables, bytes(8 * (len(sizes) + spans)), int(sizes.sum()))

    def describe(kernels):
        batch = batch_of(kernels, chunks_of(kernels, [file]), range(len(sizes))[::-1])
        kernels.measure(*batch, (measured := np.empty((2, len(sizes)), np.int64).T).T)
        ranges = np.frombuffer(kernels.stored_ranges(*batch, None), np.int64).reshape(-1, 3)
        return kernels.shapes(*batch), measured.tolist(), ranges[:, 1:].tolist()

    found_shapes, measured, ranges = agreed(describe)
    assert found_shapes == shapes[::-1] and [size for size, _ in measured] == sizes[::-1].tolist()
    assert ranges == np.stack([sizes.cumsum() - sizes, sizes.cumsum()], 1)[sizes > 0][::-1].tolist()


@settings(max_examples=400)
@given(
    RUNS,
    st.sampled_from([None, "lz4"]),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_footer_whose_checksums_fit_is_refused_or_read_alike(runs, compression, changes):
    body, footer, _ = built(samples_of(runs, 100), compression)
    agreed(read_every_way, *sealed(bytes(body) + mutated(footer, changes)))


# The tables of two samples of 4 bytes in one block, with a cut at the start of each.
TABLES = {
    "runs": [2],
    "sizes": [4],
    "shape runs": [2],
    "present": [1],
    "ranks": [1],
    "axes": [4],
    "block runs": [1],
    "block sizes": [8],
    "stored sizes": [8],
    "codecs": [0],
    "offsets": [0, 4],
    "elements": [0, 0],
    "lows": [-3, 5],
    "highs": [4, 6],
}


def cuts_by(kernels, changes):
    tables = b"".join(map(pack, (TABLES | changes).values()))
    footer = kernels.Footer(*footers.encode_footer(tables, bytes(8), 8))
    return [np.frombuffer(footer.cuts(row), np.int64).tolist() for row in range(2)]


@pytest.mark.parametrize(
    "changes",
    [
        {"runs": [2, 0], "sizes": [4, 9]},
        {"shape runs": [3]},
        {"present": [2]},
        {"axes": [4, 1]},
        {"axes": []},
        {"axes": [-1]},
        {"block sizes": [7]},
        {"stored sizes": [7]},
        {"codecs": [256]},
        {"offsets": [0, 8]},
        {"elements": [0, -1]},
        {"highs": [4]},
        {"a further table": []},
    ],
    ids=str,
)
def test_a_footer_whose_tables_do_not_fit_together_is_refused(changes):
    assert agreed(cuts_by, {}) == [[0, 0, -3, 4], [0, 0, 5, 6]]
    assert agreed(cuts_by, changes) == DAMAGED


def test_none_measures_no_axes_though_its_footer_lists_some():
    tables = b"".join(map(pack, (TABLES | {"present": [0]}).values()))

    def measured(kernels):
        chunks = chunks_of(kernels, [(bytes(8), *footers.encode_footer(tables, bytes(8), 8))])
        kernels.measure(*batch_of(kernels, chunks, [1]), facts := np.empty((4, 1), np.int64))
        return facts[:, 0].tolist()

    assert agreed(measured) == [4, 0, -1, 0]


@needs_compiled
@pytest.mark.parametrize("row", [-1, 0, 9, 12])
def test_a_row_outside_its_chunk_is_refused(row):
    (chunk,) = chunks_of(compiled, [built([b"a", b"bc"])], start=10)
    assert outcome(chunk.shape, row) == outcome(chunk.sample, row, False) == DAMAGED


def test_a_run_of_rows_may_name_one_chunk_twice():
    values = noise(8, 4)

    def fill(kernels, owners):
        chunks, out = chunks_of(kernels, [built(list(map(bytes, values)))]), np.zeros_like(values)
        kernels.gather_into(tuple(2 * chunks), np.array(owners, np.int32), np.arange(8), out)
        return out.tobytes()

    for owners in product([0, 1], repeat=8):
        assert agreed(fill, owners) == values.tobytes()


@needs_compiled
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_without_other_packages_c_functions_the_results_are_the_same(compression):
    samples = samples_of([(5, 40), (None, 1), (3000, 9)], 100)
    body, *footer = built(samples, compression)

    def read(body):
        chunks = chunks_of(compiled, [(body, *footer)])
        return compiled.gather(*batch_of(compiled, chunks, range(50)), None, False)

    with unlinked():
        assert read(body) == samples
        assert outcome(read, mutated(body, [(9, body[9] ^ 1)])) == DAMAGED


@needs_compiled
@pytest.mark.parametrize("rows", [30, 900], ids=["short", "long"])
def test_a_mapped_footer_that_changes_never_gives_another_value(rows):
    samples = samples_of([(130 + row % 7, 1) for row in range(rows)])
    body, footer, digest = built(samples)
    footer = bytearray(footer)
    batch = batch_of(compiled, chunks_of(compiled, [(body, footer, digest)]), range(rows))
    expected, alarms = (samples, list(map(shape_of, samples))), 0
    for place in range(0, len(footer), 1 if rows == 30 else 7):
        footer[place] ^= 4
        found = outcome(lambda: (compiled.gather(*batch, None, False), compiled.shapes(*batch)))
        footer[place] ^= 4
        assert found in (expected, DAMAGED)
        alarms += found == DAMAGED
    assert alarms


@needs_compiled
@pytest.mark.parametrize("kernels", [compiled, reference], ids=["compiled", "reference"])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("size", [8, 3000], ids=["part of a block", "a whole block"])
def test_a_block_that_changes_while_it_is_read_never_gives_other_bytes(kernels, compression, size):
    samples = [bytes(noise(size // 4, seed=row)) * 4 for row in range(3000 // size)]
    true_body, *footer = built(samples, compression)

    def first_sample(changes_after):
        body, checksums = bytearray(true_body), count()
        (chunk,) = chunks_of(kernels, [(body, *footer)])

        def change():
            body[2] ^= next(checksums) == changes_after

        with after_each_checksum(change):
            return chunk.sample(0, False), body != true_body

    found = [outcome(first_sample, number) for number in range(9)]
    assert (samples[0], True) in found
    assert all(one == DAMAGED or one[0] == samples[0] for one in found)


@needs_compiled
@pytest.mark.parametrize("kernels", [compiled, reference], ids=["compiled", "reference"])
@pytest.mark.parametrize("rows", [30, 900], ids=["short", "long"])
def test_a_footer_that_changes_while_it_is_opened_never_gives_another_shape(kernels, rows):
    samples = samples_of([(130 + row % 7, 1) for row in range(rows)])
    body, true_footer, digest = built(samples)
    place = true_footer.index(bytes(range(130, 137)))  # The first sample's only axis.

    def first_shape(changes_after):
        footer, checksums = bytearray(true_footer), count()

        def change():
            footer[place] += next(checksums) == changes_after

        with after_each_checksum(change):
            (chunk,) = chunks_of(kernels, [(body, footer, digest)])
        return chunk.shape(0)

    assert {outcome(first_shape, number) for number in range(40)} <= {(130,), DAMAGED}
    assert first_shape(-1) == (130,)


def test_a_zstd_frame_must_state_its_size():
    for size in 90, 5000, 90_000:
        assert agreed(read_block, *Compressor("zstd").compress(bytes(size)), size) == bytes(size)
    unstated = bytes.fromhex("28b52ffd001445000010353501001ec002")
    assert agreed(read_block, 2, unstated, 20) == DAMAGED
