import itertools
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import agreed, augmented, mutated, unpacked, unpacked_between
from chunkwell_encoders.codecs.events import EventsCodec
from chunkwell_encoders.format.pieces import dtype_of

SIDES = st.sampled_from([1, 2, 34, 256, 257, 70_000, 2**31])
CHANGES = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), min_size=1, max_size=3)


@st.composite
def recordings(draw, sides=SIDES):
    """Events with any of the four layouts and any kind of times, and their layout and sensor."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    layout, sensor = draw(st.integers(0, 3)), draw(st.tuples(sides, sides, sides))
    events = np.zeros(draw(st.sampled_from([0, 1, 31, 32, 33, 200])), dtype_of(layout))
    reach = 2 ** draw(st.integers(0, 63)) - 1
    events["t"] = rng.integers(-reach - 1, reach, len(events), endpoint=True)
    if draw(st.booleans()):
        events["t"].sort()
    for name, size in zip("xyp", sensor, strict=True):
        if name in events.dtype.names:
            events[name] = rng.integers(draw(st.sampled_from([0, size - 1])), size, len(events))
    return events, layout, sensor


def fields_of(events):
    return [events[name] if name in events.dtype.names else None for name in "txyp"]


def packed(kernels, fields, sensor):
    return kernels.pack_events(*fields, sensor)


@settings(max_examples=300)
@given(recordings())
def test_packing_gives_the_same_bytes_and_they_unpack_exactly(recording):
    events, layout, sensor = recording
    data = agreed(packed, fields_of(events), sensor)
    wide = [field if field is None else field.astype(np.int64) for field in fields_of(events)]
    assert agreed(packed, wide, sensor) == data
    assert agreed(unpacked, data + data, layout, 2 * len(events)) == 2 * events.tobytes()


@pytest.mark.parametrize("first_time", [0, -300, 2**32 - 99, -(2**63)])
def test_every_width_of_word_that_vector_instructions_take_and_some_more(first_time):
    rng, events = np.random.default_rng(0), np.zeros(70, dtype_of(3))
    for widths in itertools.product((0, 1, 2, 3, 12, 25), (0, 4, 11), (0, 8, 12), (0, 1, 3)):
        for name, width in zip("txyp", widths, strict=True):
            events[name] = rng.integers(0, 2**width, len(events)) + 77 * (name in "xy")
        events["t"] = first_time + events["t"].cumsum()
        data = agreed(packed, fields_of(events), (9999, 9999, 8))
        assert agreed(unpacked, data, 3, len(events)) == events.tobytes()


@settings(max_examples=100)
@given(recordings())
def test_byte_planes_unpack_exactly(recording):
    events, layout, sensor = recording
    data, _ = EventsCodec(sensor, None, packed=False).encode(events)
    assert agreed(unpacked, data, layout, len(events)) == events.tobytes()


@settings(max_examples=300)
@given(recordings(), st.booleans(), st.lists(st.integers(0, 199), min_size=3, max_size=3))
def test_unpacking_between_two_times_equals_a_mask(recording, is_packed, places):
    events, layout, sensor = recording
    data, _ = EventsCodec(sensor, None, is_packed).encode(events)
    origin, low, high = np.append(events["t"], 0).take(places, mode="wrap").tolist()
    events["t"] -= origin
    kept = events[(events["t"] >= low) & (events["t"] <= high)]
    extremes = events["t"].min(initial=2**63 - 1), events["t"].max(initial=-(2**63))
    found = agreed(unpacked_between, data, layout, len(events), origin, low, high)
    assert found == (kept.tobytes(), len(events), *extremes)


@given(st.integers(1, 3), st.sampled_from([-1, 5, 2**32, -(2**63)]), st.integers(0, 69))
def test_an_event_outside_the_sensor_is_not_packed(field, value, place):
    fields = np.zeros((4, 70), np.int64)
    fields[field, place] = value
    assert agreed(packed, fields, (5, 5, 5)) is None


@settings(max_examples=600)
@given(recordings(), st.booleans(), CHANGES, st.sampled_from([None, None, -1, 20]))
def test_damaged_pieces_are_refused_or_read_alike(recording, is_packed, changes, end):
    events, layout, sensor = recording
    data, _ = EventsCodec(sensor, None, is_packed).encode(events)
    agreed(unpacked, mutated(data, changes)[:end], layout, len(events))
    agreed(unpacked_between, mutated(data, changes)[:end], layout, len(events), 0, -9, 2**40)


@settings(max_examples=300)
@given(
    recordings(st.integers(1, 4)),
    st.sampled_from(["u1", "i2", "i4", "i8", "f4", "f8"]),
    st.tuples(st.integers(0, 199), st.integers(0, 64), st.integers(0, 63), st.integers(0, 9)),
    st.sampled_from([1, 3, 127]),
    st.booleans(),
    st.tuples(*[st.sampled_from([1, 1, 2, 3, 99])] * 3),
)
def test_binning_equals_counting_one_by_one(recording, dtype, shape, most, clips, factors):
    events, _, sensor = recording
    first, span_bits, width_bits, steps = shape
    start = int(events["t"][first % len(events)]) if len(events) else 0
    span, width = min(2**span_bits, 2**63 - 1 - start), 2**width_bits + 1
    scales = tuple(-(-(2**32) // factor) for factor in factors)
    expected = np.zeros((steps, *-(-np.array(sensor) // factors)[::-1]), np.int64)
    columns = [np.zeros(len(events), int) if f is None else f for f in fields_of(events)]
    for t, x, y, p in zip(*(column.tolist() for column in columns), strict=True):
        if start <= t <= start + span and (t - start) // width < steps:
            expected[(t - start) // width, p // factors[2], y // factors[1], x // factors[0]] += 1

    def count(kernels):
        frames = np.ones(expected.size, dtype)
        bins = struct.pack("Qq3Q", len(events), start, span, 1, width)
        problem = kernels.count_events(
            *fields_of(events), sensor, scales, bins, frames, most, clips
        )
        return problem or frames.tolist()

    expected = (np.minimum(expected, most) if clips else expected).ravel()
    assert agreed(count) == (2 if expected.max(initial=0) > most else expected.tolist())


@settings(max_examples=300)
@given(
    recordings(),
    st.tuples(*[st.floats(-0.99, 0.99)] * 2),
    st.tuples(*[st.booleans()] * 3),
    st.sampled_from([1, 1, 0.37, 2.5]),
    st.integers(0, 2**64 - 1),
    st.sampled_from([0, 2**31, 2**32]),
    st.sampled_from([b"", np.arange(-8192, 8192).tobytes()]),
)
def test_augmenting_gives_the_references_events(recording, shares, flips, scale, key, drop, noise):
    events, _, sensor = recording
    shifts = int(shares[0] * sensor[0]), int(shares[1] * sensor[1])
    agreed(augmented, events, sensor, shifts, flips, scale, key, drop, noise)
    unchanged = (0, 0), (False,) * 3, 1, key, 0, b""
    assert agreed(augmented, events, sensor, *unchanged) == events.tobytes()
    if len(events):
        assert agreed(augmented, events, (events["x"].max(), *sensor[1:]), *unchanged) == -1
