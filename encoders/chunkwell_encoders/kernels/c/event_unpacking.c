/* Unpacks pieces of events, bit-packed or in byte planes. */
#include "events.h"

static const char BAD_PIECE[] = "a piece of events is cut short, or has an impossible header";
static const char WRONG_COUNT[] = "the pieces do not hold the recorded number of events";

/* Reads up to WORD_BITS bits, and advances `*position`. It may load up to 8 bytes past them. */
INLINE uint64_t take_bits(const uint8_t *bits, uint64_t *position, int count) {
    uint64_t word = load(bits + (*position >> 3), 8) >> (*position & 7);
    *position += count;
    return word & low_bits(count);
}

typedef struct {
    int t_bits, x_bits, y_bits, p_bits, total;
    uint32_t low_x, low_y;
    bool backwards;
} GroupHeader;

/* This and `unpack_group_avx2` unpack one group, and return its last event's time. They may read
 * PADDING bytes past the group. */
INLINE uint64_t unpack_group(const uint8_t *bits, GroupHeader h, int count, uint64_t time,
                             int layout, uint8_t *out) {
    uint64_t position = 0;
    for (int event = 0; event < count; event++, out += event_size(layout)) {
        uint64_t step = take_bits(bits, &position, Py_MIN(h.t_bits, 32));
        step |= take_bits(bits, &position, Py_MAX(h.t_bits - 32, 0)) << 32;
        uint64_t x = take_bits(bits, &position, h.x_bits);
        uint64_t y = take_bits(bits, &position, h.y_bits);
        uint64_t p = take_bits(bits, &position, h.p_bits);
        time += h.backwards ? unzigzag(step) : step;
        store_event(out, layout, time, h.low_x + x, h.low_y + y, p);
    }
    return time;
}

#ifdef __x86_64__
#include <immintrin.h>

typedef uint32_t Lanes __attribute__((vector_size(32)));
/* An event may start 7 bits into a byte, so at most 25 bits of it fit a 32-bit lane. */
enum { LANE_BITS = 25, WRITE_AHEAD = 2048 };

/* Eight output events fill five vectors of 32-bit lanes. Field f of event e is in lane (5e + f) % 8
 * of one of them, so one permutation of each field serves all five vectors. */
#define SPREAD(values, f)                                                                          \
    _mm256_permutevar8x32_epi32((__m256i)(values),                                                 \
                                (__m256i)(((Lanes){0, 1, 2, 3, 4, 5, 6, 7} + (8 - f)) * 5 & 7))
#define LANES_OF(f, vector) (0x21 << (f + 2 * vector) % 5 & 0xff)
#define TAKE(others, f, vector) _mm256_blend_epi32(others, spread[f], LANES_OF(f, vector))
#define STORE(vector)                                                                              \
    _mm256_storeu_si256(                                                                           \
        (__m256i *)out + vector,                                                                   \
        TAKE(TAKE(TAKE(TAKE(spread[1], 0, vector), 2, vector), 3, vector), 4, vector))

/* Requires a full group in time order, with y and p, of at most LANE_BITS bits per event, whose
 * times all have the same high 32 bits. */
WITH_AVX2 static uint64_t unpack_group_avx2(const uint8_t *bits, const GroupHeader *header,
                                            uint64_t time, uint8_t *out) {
    const GroupHeader h = *header;
    /* Eight events take `total` bytes. Each half of a vector is loaded from its own first byte. */
    uint32_t half = h.total / 2;
    Lanes starts = (Lanes){0, 1, 2, 3, 4, 5, 6, 7} * h.total;
    Lanes bytes = ((starts >> 3) - (Lanes){0, 0, 0, 0, half, half, half, half}) * 0x01010101;
    Lanes before = (Lanes)_mm256_set1_epi32(time);
    for (int first = 0; first < GROUP; first += 8, bits += h.total, out += 8 * 20) {
        __m256i stored = _mm256_castsi128_si256(_mm_loadu_si128((const void *)bits));
        stored = _mm256_inserti128_si256(stored, _mm_loadu_si128((const void *)(bits + half)), 1);
        Lanes words = (Lanes)_mm256_shuffle_epi8(stored, (__m256i)(bytes + 0x03020100));
        words >>= starts & 7;
#define FIELD(from, count) (words >> (from) & (uint32_t)low_bits(count))
        Lanes sums = FIELD(0, h.t_bits);
        sums += (Lanes)_mm256_slli_si256((__m256i)sums, 4);
        sums += (Lanes)_mm256_slli_si256((__m256i)sums, 8);
        __m256i lasts = _mm256_shuffle_epi32((__m256i)sums, 0xff);
        sums += (Lanes)_mm256_permute2x128_si256(lasts, lasts, 0x08);
        __m256i spread[5] = {SPREAD(before + sums, 0), _mm256_set1_epi32(time >> 32),
                             SPREAD(FIELD(h.t_bits, h.x_bits) + h.low_x, 2),
                             SPREAD(FIELD(h.t_bits + h.x_bits, h.y_bits) + h.low_y, 3),
                             SPREAD(FIELD(h.total - h.p_bits, h.p_bits), 4)};
        before += (Lanes)_mm256_permutevar8x32_epi32((__m256i)sums, _mm256_set1_epi32(7));
        for (int line = 0; line < 3; line++)
            __builtin_prefetch((void *)((uintptr_t)out + WRITE_AHEAD + 64 * line), 1);
        STORE(0), STORE(1), STORE(2), STORE(3), STORE(4);
    }
    return time >> 32 << 32 | before[0];
}
#else
enum { LANE_BITS = -1 };
#define unpack_group_avx2(bits, header, time, out) time
#endif

/* The inclusive range of times to keep, and the extremes of all times seen, kept or not. */
typedef struct {
    long long low, high, earliest, latest;
} TimeFilter;

/* Moves the events that pass the filter to the front, and returns their end. `only_rise` means that
 * no time step is negative, so the first and last times can often decide for all. */
INLINE uint8_t *filter_events(uint8_t *events, int64_t count, int layout, bool only_rise,
                              TimeFilter *filter) {
    int size = event_size(layout);
    long long first = load(events, 8), last = load(events + (count - 1) * size, 8);
    if (only_rise && first <= last) {
        filter->earliest = Py_MIN(filter->earliest, first);
        filter->latest = Py_MAX(filter->latest, last);
        if (last < filter->low || first > filter->high)
            return events;
        if (first >= filter->low && last <= filter->high)
            return events + count * size;
    }
    uint8_t *kept = events;
    for (; count--; events += size) {
        long long time = load(events, 8);
        filter->earliest = Py_MIN(filter->earliest, time);
        filter->latest = Py_MAX(filter->latest, time);
        if (time >= filter->low && time <= filter->high)
            memmove(kept, events, size), kept += size;
    }
    return kept;
}

/* Unpacks the `left` events of a packed piece to `*next`, and advances `*next`. */
INLINE Problem unpack_packed(const uint8_t *at, const uint8_t *end, int low_width, int64_t left,
                             uint64_t time, int layout, TimeFilter *filter, uint8_t **next) {
    uint8_t *out = *next;
    bool has_vectors = layout == (HAS_Y | HAS_P) && HAS_AVX2;
    for (; left > 0; left -= GROUP) {
        if (end - at < 3 + 2 * low_width)
            return BAD_PIECE;
        int count = Py_MIN(left, GROUP), first = at[0], widths = load(at + 1, 2);
        GroupHeader h = {first & ~BACKWARDS, widths & 31, widths >> 5 & 31, widths >> 10};
        h.total = h.t_bits + h.x_bits + h.y_bits + h.p_bits, h.backwards = first & BACKWARDS;
        h.low_x = from_planes(at + 3, 1, low_width, 0);
        h.low_y = from_planes(at + 3 + low_width, 1, low_width, 0);
        const uint8_t *bits = at + 3 + 2 * low_width;
        int size = (count * h.total + 7) / 8;
        if (h.t_bits > 64 || h.p_bits > 31 || end - bits < size)
            return BAD_PIECE;
        uint8_t padded[GROUP_BYTES + PADDING];
        if (end - (at = bits + size) < PADDING)
            memset(padded + size, 0, PADDING), bits = memcpy(padded, bits, size);
        if (has_vectors && count == GROUP && h.total <= LANE_BITS && !h.backwards &&
            time >> 32 == (time + ((uint64_t)GROUP << h.t_bits)) >> 32)
            time = unpack_group_avx2(bits, &h, time, out);
        else
            time = unpack_group(bits, h, count, time, layout, out);
        /* Steps this small can overflow at most once in a group, and then its last time is below
         * its first, which `filter_events` checks. */
        bool only_rise = !h.backwards && h.t_bits <= WORD_BITS;
        out = filter ? filter_events(out, count, layout, only_rise, filter)
                     : out + count * event_size(layout);
    }
    *next = out;
    return at == end ? NULL : BAD_PIECE;
}

static void unpack_planes(const uint8_t *t, const uint8_t widths[4], int flags, int64_t count,
                          uint64_t time, uint8_t *out) {
    const uint8_t *x = t + count * widths[0], *y = x + count * widths[1],
                  *p = y + count * widths[2];
    for (int64_t event = 0; event < count; event++, out += event_size(flags)) {
        uint64_t step = event ? from_planes(t, count, widths[0], event) : 0;
        store_event(out, flags, time += flags & UNSORTED ? unzigzag(step) : step,
                    from_planes(x, count, widths[1], event),
                    from_planes(y, count, widths[2], event),
                    flags & P_AS_BITS ? (uint64_t)(p[event >> 3] >> (~event & 7) & 1)
                                      : from_planes(p, count, widths[3], event));
    }
}

/* Returns the size of the piece after its header, or -1 if the header is invalid. */
static int64_t body_size(const uint8_t header[PIECE_HEADER]) {
    int64_t count = load(header, 2), flags = header[10];
    const uint8_t *widths = header + 11;
    if (flags & PACKED)
        return flags & (P_AS_BITS | UNSORTED | 128) ? -1 : (int64_t)load(widths, 4);
    if (flags > PACKED || !widths[1] || widths[0] > 8 || widths[1] > 8 || widths[2] > 8 ||
        widths[3] > 8)
        return -1;
    return count * (widths[0] + widths[1] + widths[2]) +
           (flags & P_AS_BITS ? (count + 7) / 8 : count * widths[3]);
}

/* Unpacks every piece, subtracting `origin` from the times. Reduces `*room` by the bytes kept in
 * `out`, and adds the number of events before filtering to `*seen`. */
static Problem unpack(const uint8_t *at, const uint8_t *end, int layout, uint64_t origin,
                      TimeFilter *filter, uint8_t *out, int64_t *room, int64_t *seen) {
    while (at < end) {
        uint8_t header[PIECE_HEADER], *start = out;
        if (end - at < PIECE_HEADER)
            return BAD_PIECE;
        memcpy(header, at, PIECE_HEADER), at += PIECE_HEADER;
        int64_t count = load(header, 2), size = body_size(header), flags = header[10];
        if (size < 0 || size > end - at || (flags & (HAS_Y | HAS_P)) != layout)
            return BAD_PIECE;
        if (count * event_size(layout) > *room)
            return WRONG_COUNT;
        uint64_t time = load(header + 2, 8) - origin;
        int width = (flags >> LOW_WIDTH_SHIFT) + 1;
        Problem problem = NULL;
        if (!(flags & PACKED)) {
            unpack_planes(at, header + 11, flags, count, time, out);
            out = filter && count ? filter_events(out, count, layout, false, filter)
                                  : out + count * event_size(layout);
        } else {
            problem = unpack_packed(at, at + size, width, count, time, layout, filter, &out);
        }
        if (problem)
            return problem;
        at += size, *room -= out - start, *seen += count;
    }
    return NULL;
}

KERNEL(unpack_events) {
    Py_buffer data, out;
    int layout;
    Problem problem;
    if (!PyArg_ParseTuple(arguments, "y*iw*", &data, &layout, &out))
        return NULL;
    int64_t room = out.len, seen = 0;
    Py_BEGIN_ALLOW_THREADS
    problem =
        unpack(data.buf, (uint8_t *)data.buf + data.len, layout, 0, NULL, out.buf, &room, &seen);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data), PyBuffer_Release(&out);
    return problem || room ? raise_problem(problem ? problem : WRONG_COUNT) : Py_NewRef(Py_None);
}

KERNEL(unpack_events_between) {
    Py_buffer data, out;
    int layout;
    long long origin;
    TimeFilter filter = {.earliest = INT64_MAX, .latest = INT64_MIN};
    Problem problem;
    if (!PyArg_ParseTuple(arguments, "y*iLLLw*", &data, &layout, &origin, &filter.low, &filter.high,
                          &out))
        return NULL;
    int64_t room = out.len, seen = 0;
    Py_BEGIN_ALLOW_THREADS
    problem = unpack(data.buf, (uint8_t *)data.buf + data.len, layout, origin, &filter, out.buf,
                     &room, &seen);
    Py_END_ALLOW_THREADS
    long long kept = (out.len - room) / event_size(layout);
    PyBuffer_Release(&data), PyBuffer_Release(&out);
    return problem ? raise_problem(problem)
                   : Py_BuildValue("LLLL", kept, (long long)seen, filter.earliest, filter.latest);
}
