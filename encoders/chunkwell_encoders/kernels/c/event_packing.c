/* Packs events into a piece. */
#include "events.h"

INLINE int bits_of(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

typedef struct {
    uint8_t *at;
    uint64_t waiting;
    int count;
} BitWriter;

/* Appends up to WORD_BITS bits. It may write up to 8 bytes past them. */
INLINE void put_bits(BitWriter *writer, uint64_t value, int count) {
    writer->waiting |= value << writer->count, writer->count += count;
    memcpy(writer->at, &writer->waiting, 8);
    writer->at += writer->count >> 3, writer->waiting >>= writer->count & ~7, writer->count &= 7;
}

/* Packs one group. `before` is the previous event's time. Returns the end of the output, or NULL if
 * an event is outside the sensor. */
INLINE uint8_t *pack_group(const Group *group, int count, uint64_t before,
                           const long long sensor[3], int low_width, uint8_t *out) {
    uint32_t lows[3], highs[3];
    if (!find_extent(group, sensor, lows, highs))
        return NULL;
    uint64_t steps[GROUP], all = 0;
    steps[0] = group->t[0] - before; /* Overflow is undone when the steps are summed. */
    for (int event = 1; event < GROUP; event++)
        steps[event] = group->t[event] - group->t[event - 1];
    for (int event = 0; event < GROUP; event++)
        all |= steps[event];
    bool backwards = all >> 63;
    if (backwards)
        for (int event = all = 0; event < GROUP; event++)
            all |= steps[event] = steps[event] << 1 ^ -(steps[event] >> 63);
    int t_bits = bits_of(all), x_bits = bits_of(highs[0] - lows[0]);
    int y_bits = bits_of(highs[1] - lows[1]), p_bits = bits_of(highs[2]);
    int total = t_bits + x_bits + y_bits + p_bits, event = 0;
    const uint32_t *x = group->xyp[0], *y = group->xyp[1], *p = group->xyp[2];

    BitWriter writer = {out};
    put_bits(&writer, t_bits | BACKWARDS * backwards, 8);
    put_bits(&writer, x_bits | y_bits << 5 | p_bits << 10, 16);
    put_bits(&writer, lows[0], 8 * low_width), put_bits(&writer, lows[1], 8 * low_width);
    if (2 * total <= WORD_BITS) { /* The usual case: write two events at once. */
        uint32_t words[GROUP];
        for (int each = 0; each < GROUP; each++) {
            uint32_t rest = (p[each] << y_bits | (y[each] - lows[1])) << x_bits;
            words[each] = (rest | (x[each] - lows[0])) << t_bits | (uint32_t)steps[each];
        }
        for (; event + 1 < count; event += 2)
            put_bits(&writer, (uint64_t)words[event + 1] << total | words[event], 2 * total);
    }
    for (; event < count; event++) {
        put_bits(&writer, (uint32_t)steps[event], Py_MIN(t_bits, 32));
        put_bits(&writer, steps[event] >> 32, Py_MAX(t_bits - 32, 0));
        put_bits(&writer, x[event] - lows[0], x_bits);
        put_bits(&writer, y[event] - lows[1], y_bits);
        put_bits(&writer, p[event], p_bits);
    }
    return writer.at + (writer.count > 0);
}

INLINE uint8_t *pack_piece(const Fields *fields, const long long sensor[3], uint8_t *piece) {
    int low_width = Py_MAX((bits_of((uint32_t)(Py_MAX(sensor[0], sensor[1]) - 1)) + 7) / 8, 1);
    uint64_t first_time = 0, before = 0;
    uint8_t *out = piece + PIECE_HEADER;
    for (Py_ssize_t first = 0; out && first < fields->count; first += GROUP) {
        Group group;
        int count = load_group(fields, first, &group);
        if (!first)
            first_time = before = group.t[0];
        out = pack_group(&group, count, before, sensor, low_width, out);
        before = group.t[GROUP - 1];
    }
    memcpy(piece, &fields->count, 2), memcpy(piece + 2, &first_time, 8);
    piece[10] = PACKED | (low_width - 1) << LOW_WIDTH_SHIFT | (fields->buffers[2].obj ? HAS_Y : 0) |
                (fields->buffers[3].obj ? HAS_P : 0);
    memcpy(piece + 11, &(uint32_t){out ? out - piece - PIECE_HEADER : 0}, 4);
    return out;
}

/* The same code, compiled for wider vectors. */
WITH_AVX2 static uint8_t *pack_piece_avx2(const Fields *fields, const long long sensor[3],
                                          uint8_t *piece) {
    return pack_piece(fields, sensor, piece);
}

KERNEL(pack_events) {
    PyObject *given[4];
    long long sensor[3];
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)", given, given + 1, given + 2, given + 3, sensor,
                          sensor + 1, sensor + 2) ||
        !hold(&fields, given))
        return NULL;
    if (fields.count > PIECE_EVENTS)
        return release(&fields), PyErr_Format(PyExc_ValueError, "too many events for one piece");
    /* 11 bytes is the largest group header. */
    uint8_t *piece =
        malloc(PIECE_HEADER + (fields.count / GROUP + 1) * (11 + GROUP_BYTES) + PADDING);
    uint8_t *end = NULL;
    Py_BEGIN_ALLOW_THREADS
    if (piece)
        end = HAS_AVX2 ? pack_piece_avx2(&fields, sensor, piece) : pack_piece(&fields, sensor, piece);
    Py_END_ALLOW_THREADS
    release(&fields);
    PyObject *packed = !piece ? PyErr_NoMemory()
                       : end  ? PyBytes_FromStringAndSize((char *)piece, end - piece)
                              : Py_NewRef(Py_None);
    free(piece);
    return packed;
}
