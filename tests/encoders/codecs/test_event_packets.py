from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import assert_same, events, in_planes, peak_below, write

SENSOR = (640, 480, 2)
KIND, SOURCE = cw.Events(SENSOR), events(40_000, SENSOR)


@pytest.mark.parametrize("kind", [KIND, in_planes(KIND)], ids=["packed", "planes"])
@given(st.lists(st.sampled_from([0, 1, 999, 16_383, 16_384, 32_768, 40_000]), max_size=5))
def test_packets_of_any_size_store_the_bytes_of_the_whole(column, kind, edges):
    packets = np.split(SOURCE, sorted(edges))
    stored = column(kind, SOURCE, iter(packets), packets)
    assert_same(stored[:], [SOURCE] * 3)
    assert stored.raw(0) == stored.raw(1) == stored.raw(2)


def test_a_packets_buffer_may_be_used_again(column):
    def packets(buffer):
        for start in range(0, len(SOURCE), len(buffer)):
            buffer[:] = SOURCE[start : start + len(buffer)]
            yield buffer

    assert_same(column(KIND, packets(SOURCE[:100].copy()), [])[:], [SOURCE, SOURCE[:0]])


def test_a_long_recording_takes_under_six_bytes_an_event(new_path):
    def packets():
        for number in range(100):
            yield {**{name: SOURCE[name] for name in "xyp"}, "t": SOURCE["t"] + number * 300_000}

    with peak_below(6 * 100 * len(SOURCE)):
        ds = write(new_path(), {"x": KIND}, [{"x": packets()}])
    assert_same(ds.windows("x", "300ms")[98]["x"]["y"].copy(), SOURCE["y"].copy())


def generated(packets):
    yield from packets


def changed(name, value):
    packet = SOURCE.copy()
    packet[name] = value
    return packet


@pytest.mark.parametrize(
    ("packets", "message"),
    [
        ([SOURCE, changed("x", 640)], "event 40000 has x=640"),
        ([SOURCE, SOURCE[["t", "x", "y"]]], "packet 1 has"),
        ([SOURCE, "text"], "packet 1: "),
        ([changed("p", 0)[:16_384], changed("p", -1)], "both -1 and 0"),
    ],
)
def test_a_bad_packet_refuses_the_row_and_no_other(new_path, packets, message):
    with (ds := cw.create(new_path(), {"x": KIND})).writer() as writer:
        with pytest.raises(cw.SchemaError, match=message):
            writer.append({"x": iter(packets)})
        writer.append({"x": SOURCE})
    assert_same(ds["x"][:], [SOURCE])


def test_a_generator_is_not_stored_twice_nor_in_part(new_path):
    def failing():
        yield SOURCE
        raise OSError("the camera is gone")

    row = {"x": (packet for packet in [SOURCE])}
    with (ds := cw.create(new_path(), {"x": KIND})).writer() as writer:
        writer.append(row)
        with pytest.raises(cw.SchemaError, match="used up"):
            writer.append(row)
        with pytest.raises(OSError, match="camera is gone"):
            writer.append({"x": failing()})
    assert_same(ds["x"][:], [SOURCE])


@pytest.mark.parametrize("source", [list, iter])
def test_an_imports_function_may_give_packets(new_path, source):
    def row(count):
        return {"x": (packet for packet in np.array_split(SOURCE[:count], 3)), "count": count}

    ds = cw.ingest(source([9, 20_000]), new_path(), row, schema={"x": KIND})
    assert_same(ds["x"][:], [SOURCE[:9], SOURCE[:20_000]])


@pytest.mark.parametrize("wrap", [iter, generated, partial(map, np.copy)])
@pytest.mark.parametrize("is_packet_bad", [False, True])
def test_a_second_try_does_not_store_what_is_left(new_path, wrap, is_packet_bad):
    packets = wrap([SOURCE, changed("x", 640) if is_packet_bad else SOURCE, SOURCE])
    with (ds := cw.create(new_path(), {"x": KIND, "name": cw.Text()})).writer() as writer:
        with pytest.raises(cw.SchemaError):
            writer.append({"x": packets, "name": 5})
        with pytest.raises(cw.SchemaError, match="used up"):
            writer.append({"x": packets, "name": "five"})
        writer.extend({"x": [[], generated([])], "name": ["no", "events"]})
    assert_same(ds["x"][:], [SOURCE[:0]] * 2)


def test_an_import_reads_a_rows_packets_before_it_takes_the_next_row(new_path):
    def rows():
        for number in range(3):
            yield {"x": (SOURCE[number::9] for _ in "a"), "number": number}

    ds = cw.ingest(rows(), new_path(), schema={"x": KIND})
    assert_same(ds["x"][:], [SOURCE[number::9].copy() for number in range(3)])


@pytest.mark.parametrize("wrap", [iter, generated])
def test_an_import_of_packets_runs_again_or_says_why_not(tmp_path, wrap):
    def run(*counts, source=iter):
        rows = [{"x": wrap([SOURCE[:count]])} for count in counts]
        return cw.ingest(source(rows), tmp_path / source.__name__, schema={"x": KIND})["x"][:]

    run(1, 2), run(1, 2, source=list)
    assert_same(run(1, 2, 3), [SOURCE[:1], SOURCE[:2], SOURCE[:3]])
    with pytest.raises(cw.DatasetExistsError):
        run(5, 6, 7, 8)
    with pytest.raises(cw.InputError, match=r"item 2 of 3.*used up"):
        run(1, 2, 3, source=list)
