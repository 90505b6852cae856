/* Packs, unpacks and bins events. docs/format.md describes the pieces. */
#include "kernels.h"

enum { HAS_Y = 1, HAS_P = 2, P_AS_BITS = 4, UNSORTED = 8, PACKED = 16, LOW_WIDTH_SHIFT = 5 };
enum { PIECE_EVENTS = 1 << 14, PIECE_HEADER = 15, GROUP = 32, BACKWARDS = 128 };
enum { GROUP_BYTES = GROUP * (64 + 3 * 31) / 8, WORD_BITS = 56, PADDING = 16 };

static const char BAD_PIECE[] = "a piece of events is cut short, or has an impossible header";

/* t, x, y and p, as equally long arrays of int32 or int64 with any stride. y and p may be None. */
typedef struct {
    Py_buffer buffers[4];
    Py_ssize_t count;
} Fields;

static void release(Fields *fields) {
    for (int field = 0; field < 4; field++)
        PyBuffer_Release(&fields->buffers[field]);
}

static bool hold(Fields *fields, PyObject *given[4]) {
    *fields = (Fields){.count = 0};
    for (int field = 0; field < 4; field++) {
        Py_buffer *buffer = &fields->buffers[field];
        if (field > 1 && given[field] == Py_None)
            continue;
        if (PyObject_GetBuffer(given[field], buffer, PyBUF_STRIDES))
            return release(fields), false;
        if (buffer->ndim != 1 || (buffer->itemsize != 4 && buffer->itemsize != 8) ||
            buffer->shape[0] != fields->buffers[0].shape[0])
            return release(fields), PyErr_Format(PyExc_ValueError, "the fields do not fit together");
    }
    fields->count = fields->buffers[0].shape[0];
    return true;
}

/* A group's values. Negative ones become huge, and those of an absent field are 0. */
INLINE void load_group(const Py_buffer *field, Py_ssize_t first, int count, uint64_t values[GROUP]) {
    if (!field->obj) {
        memset(values, 0, GROUP * sizeof *values);
        return;
    }
    Py_ssize_t stride = field->strides[0];
    const uint8_t *at = (const uint8_t *)field->buf + first * stride;
    if (field->itemsize == 4)
        for (int event = 0; event < count; event++)
            values[event] = (int32_t)load(at + event * stride, 4);
    else
        for (int event = 0; event < count; event++)
            values[event] = load(at + event * stride, 8);
}

INLINE int bits_of(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }
INLINE uint64_t low_bits(int count) { return ((uint64_t)1 << count) - 1; }

typedef struct {
    uint8_t *at;
    uint64_t waiting;
    int count;
} BitWriter;

/* Takes up to WORD_BITS bits. It may write 8 bytes past the last. */
INLINE void put_bits(BitWriter *writer, uint64_t value, int count) {
    writer->waiting |= value << writer->count, writer->count += count;
    memcpy(writer->at, &writer->waiting, 8);
    writer->at += writer->count >> 3, writer->waiting >>= writer->count & ~7, writer->count &= 7;
}

/* Returns the end of what it wrote, or NULL if an event is outside the sensor. */
static uint8_t *pack_group(uint64_t values[4][GROUP], int count, uint64_t before,
                           const long long sensor[3], int low_width, uint8_t *out) {
    uint64_t *steps = values[0], lows[4] = {0}, all = 0;
    for (int event = 0; event < count; event++) {
        uint64_t time = steps[event];
        all |= steps[event] = time - before, before = time; /* May wrap, and wraps back. */
    }
    bool backwards = all >> 63;
    if (backwards)
        for (int event = all = 0; event < count; event++)
            all |= steps[event] = steps[event] << 1 ^ -(steps[event] >> 63);
    int widths[4] = {bits_of(all)};
    for (int field = 1; field < 4; field++) {
        uint64_t low = UINT64_MAX, high = 0;
        for (int event = 0; event < count; event++)
            low = Py_MIN(low, values[field][event]), high = Py_MAX(high, values[field][event]);
        if (high >= (uint64_t)sensor[field - 1] || high >> 31)
            return NULL;
        lows[field] = field < 3 ? low : 0, widths[field] = bits_of(high - lows[field]);
    }
    BitWriter writer = {out};
    put_bits(&writer, widths[0] | BACKWARDS * backwards, 8);
    put_bits(&writer, widths[1] | widths[2] << 5 | widths[3] << 10, 16);
    put_bits(&writer, lows[1], 8 * low_width), put_bits(&writer, lows[2], 8 * low_width);
    int to_y = widths[0] + widths[1], to_p = to_y + widths[2], total = to_p + widths[3];
    for (int event = 0; event < count; event++) {
        uint64_t step = steps[event], x = values[1][event] - lows[1], y = values[2][event] - lows[2];
        if (total <= WORD_BITS) {
            put_bits(&writer, step | x << widths[0] | y << to_y | values[3][event] << to_p, total);
        } else {
            put_bits(&writer, (uint32_t)step, Py_MIN(widths[0], 32));
            put_bits(&writer, step >> 32, Py_MAX(widths[0] - 32, 0));
            put_bits(&writer, x, widths[1]), put_bits(&writer, y, widths[2]);
            put_bits(&writer, values[3][event], widths[3]);
        }
    }
    return writer.at + (writer.count > 0);
}

static uint8_t *pack_piece(const Fields *fields, const long long sensor[3], uint8_t *piece) {
    int low_width = Py_MAX((bits_of((uint32_t)(Py_MAX(sensor[0], sensor[1]) - 1)) + 7) / 8, 1);
    uint64_t values[4][GROUP], first_time = 0, before = 0;
    uint8_t *out = piece + PIECE_HEADER;
    for (Py_ssize_t first = 0; out && first < fields->count; first += GROUP) {
        int count = Py_MIN(fields->count - first, GROUP);
        for (int field = 0; field < 4; field++)
            load_group(&fields->buffers[field], first, count, values[field]);
        if (!first)
            first_time = before = values[0][0];
        uint64_t last = values[0][count - 1];
        out = pack_group(values, count, before, sensor, low_width, out), before = last;
    }
    memcpy(piece, &fields->count, 2), memcpy(piece + 2, &first_time, 8);
    piece[10] = PACKED | (low_width - 1) << LOW_WIDTH_SHIFT | (fields->buffers[2].obj ? HAS_Y : 0) |
                (fields->buffers[3].obj ? HAS_P : 0);
    memcpy(piece + 11, &(uint32_t){out ? out - piece - PIECE_HEADER : 0}, 4);
    return out;
}

KERNEL(pack_events) {
    PyObject *given[4];
    long long sensor[3];
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)", given, given + 1, given + 2, given + 3, sensor,
                          sensor + 1, sensor + 2) || !hold(&fields, given))
        return NULL;
    if (fields.count > PIECE_EVENTS)
        return release(&fields), PyErr_Format(PyExc_ValueError, "too many events for one piece");
    uint8_t *piece = malloc(PIECE_HEADER + (fields.count / GROUP + 1) * (11 + GROUP_BYTES) + PADDING);
    uint8_t *end = NULL;
    Py_BEGIN_ALLOW_THREADS
    if (piece)
        end = pack_piece(&fields, sensor, piece);
    Py_END_ALLOW_THREADS
    release(&fields);
    PyObject *packed = !piece ? PyErr_NoMemory()
                       : end  ? PyBytes_FromStringAndSize((char *)piece, end - piece)
                              : Py_NewRef(Py_None);
    free(piece);
    return packed;
}

INLINE int event_size(int layout) { return 12 + (layout & HAS_Y ? 4 : 0) + (layout & HAS_P ? 4 : 0); }

INLINE void store_event(uint8_t *out, int layout, uint64_t t, uint32_t x, uint32_t y, uint32_t p) {
    memcpy(out, &t, 8), memcpy(out + 8, &x, 4);
    if (layout & HAS_Y)
        memcpy(out + 12, &y, 4);
    if (layout & HAS_P)
        memcpy(out + event_size(layout) - 4, &p, 4);
}

/* Takes up to WORD_BITS bits. It may read 8 bytes past the last. */
INLINE uint64_t take_bits(const uint8_t *bits, uint64_t *position, int count) {
    uint64_t word = load(bits + (*position >> 3), 8) >> (*position & 7);
    *position += count;
    return word & low_bits(count);
}

/* Inlined once for each layout, which makes the stores constant. */
INLINE Problem unpack_packed(const uint8_t *at, const uint8_t *end, int low_width, int64_t left,
                             uint64_t time, int layout, uint8_t *out) {
    for (; left > 0; left -= GROUP) {
        if (end - at < 3 + 2 * low_width)
            return BAD_PIECE;
        int count = Py_MIN(left, GROUP), first = at[0], widths = load(at + 1, 2);
        int t_bits = first & ~BACKWARDS, x_bits = widths & 31, y_bits = widths >> 5 & 31;
        int p_bits = widths >> 10, total = t_bits + x_bits + y_bits + p_bits;
        uint32_t low_x = from_planes(at + 3, 1, low_width, 0);
        uint32_t low_y = from_planes(at + 3 + low_width, 1, low_width, 0);
        const uint8_t *bits = at + 3 + 2 * low_width;
        int size = (count * total + 7) / 8;
        if (t_bits > 64 || p_bits > 31 || end - bits < size)
            return BAD_PIECE;
        uint8_t padded[GROUP_BYTES + PADDING];
        if (end - (at = bits + size) < PADDING)
            memset(padded + size, 0, PADDING), bits = memcpy(padded, bits, size);
        uint64_t position = 0;
        if (total <= WORD_BITS && !(first & BACKWARDS)) {
            for (int event = 0; event < count; event++, out += event_size(layout)) {
                uint64_t word = take_bits(bits, &position, total), x = word >> t_bits, y = x >> x_bits;
                store_event(out, layout, time += word & low_bits(t_bits), low_x + (x & low_bits(x_bits)),
                            low_y + (y & low_bits(y_bits)), y >> y_bits);
            }
            continue;
        }
        for (int event = 0; event < count; event++, out += event_size(layout)) {
            uint64_t step = take_bits(bits, &position, Py_MIN(t_bits, 32));
            step |= take_bits(bits, &position, Py_MAX(t_bits - 32, 0)) << 32;
            uint32_t x = take_bits(bits, &position, x_bits), y = take_bits(bits, &position, y_bits);
            time += first & BACKWARDS ? unzigzag(step) : step;
            store_event(out, layout, time, low_x + x, low_y + y, take_bits(bits, &position, p_bits));
        }
    }
    return at == end ? NULL : BAD_PIECE;
}

static void unpack_planes(const uint8_t *t, const uint8_t widths[4], int flags, int64_t count,
                          uint64_t time, uint8_t *out) {
    const uint8_t *x = t + count * widths[0], *y = x + count * widths[1], *p = y + count * widths[2];
    for (int64_t event = 0; event < count; event++, out += event_size(flags)) {
        uint64_t step = event ? from_planes(t, count, widths[0], event) : 0;
        store_event(out, flags, time += flags & UNSORTED ? unzigzag(step) : step,
                    from_planes(x, count, widths[1], event), from_planes(y, count, widths[2], event),
                    flags & P_AS_BITS ? (uint64_t)(p[event >> 3] >> (~event & 7) & 1)
                                      : from_planes(p, count, widths[3], event));
    }
}

/* The bytes after a piece's header, or -1 if the header is impossible. */
static int64_t body_size(const uint8_t header[PIECE_HEADER]) {
    int64_t count = load(header, 2), flags = header[10];
    const uint8_t *widths = header + 11;
    if (flags & PACKED)
        return flags & (P_AS_BITS | UNSORTED | 128) ? -1 : (int64_t)load(widths, 4);
    if (flags > PACKED || !widths[1] || widths[0] > 8 || widths[1] > 8 || widths[2] > 8 || widths[3] > 8)
        return -1;
    return count * (widths[0] + widths[1] + widths[2]) +
           (flags & P_AS_BITS ? (count + 7) / 8 : count * widths[3]);
}

static Problem unpack(const uint8_t *at, const uint8_t *end, int layout, uint8_t *out, int64_t room) {
    while (at < end) {
        uint8_t header[PIECE_HEADER];
        if (end - at < PIECE_HEADER)
            return BAD_PIECE;
        memcpy(header, at, PIECE_HEADER), at += PIECE_HEADER;
        int64_t count = load(header, 2), size = body_size(header), flags = header[10];
        if (size < 0 || size > end - at || (flags & (HAS_Y | HAS_P)) != layout)
            return BAD_PIECE;
        if ((room -= count * event_size(layout)) < 0)
            break;
        uint64_t time = load(header + 2, 8);
        int low_width = (flags >> LOW_WIDTH_SHIFT) + 1;
        Problem problem = NULL;
        if (!(flags & PACKED))
            unpack_planes(at, header + 11, flags, count, time, out);
        else if (layout == (HAS_Y | HAS_P))
            problem = unpack_packed(at, at + size, low_width, count, time, HAS_Y | HAS_P, out);
        else
            problem = unpack_packed(at, at + size, low_width, count, time, layout, out);
        if (problem)
            return problem;
        at += size, out += count * event_size(layout);
    }
    return room ? "the pieces do not hold the recorded number of events" : NULL;
}

KERNEL(unpack_events) {
    Py_buffer data, out;
    int layout;
    Problem problem;
    if (!PyArg_ParseTuple(arguments, "y*iw*", &data, &layout, &out))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    problem = unpack(data.buf, (uint8_t *)data.buf + data.len, layout, out.buf, out.len);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data), PyBuffer_Release(&out);
    return problem ? raise_problem(problem) : Py_NewRef(Py_None);
}

typedef struct {
    long long sensor[3];
    unsigned long long start, span, bin_width, most;
    int binary, is_float;
    Py_buffer frames;
} Binning;

enum { COUNTED, OUTSIDE_SENSOR, TOO_MANY };
enum { ZEROED_AHEAD = 32 << 10 };

#define ADD_ONE(type)                                                                              \
    for (int event = 0; event < count; event++) {                                                  \
        type *cell = (type *)b.frames.buf + places[event];                                         \
        if (!b.binary && *cell >= b.most)                                                          \
            return TOO_MANY;                                                                       \
        *cell = b.binary ? 1 : *cell + 1;                                                          \
    }                                                                                              \
    break

static int count_all(const Fields *fields, const Binning b) {
    uint64_t width = b.sensor[0], height = b.sensor[1], channels = b.sensor[2], values[4][GROUP];
    uint64_t item_size = b.frames.itemsize, cells = b.frames.len / item_size, zeroed = 0;
    uint8_t *bytes = b.frames.buf;
    for (Py_ssize_t first = 0; first < fields->count; first += GROUP) {
        int loaded = Py_MIN(fields->count - first, GROUP), count = 0;
        for (int field = 0; field < 4; field++)
            load_group(&fields->buffers[field], first, loaded, values[field]);
        uint64_t places[GROUP], highest = 0;
        for (int event = 0; event < loaded; event++) {
            uint64_t since = values[0][event] - b.start;
            uint64_t x = values[1][event], y = values[2][event], p = values[3][event];
            if (x >= width || y >= height || p >= channels)
                return OUTSIDE_SENSOR;
            uint64_t place = ((since / b.bin_width * channels + p) * height + y) * width + x;
            if (since <= b.span && place < cells)
                places[count++] = place, highest = Py_MAX(highest, place);
        }
        if (count && highest >= zeroed) { /* Just ahead of events in time order, so it stays cached. */
            uint64_t from = zeroed;
            zeroed = Py_MIN(highest + ZEROED_AHEAD, cells);
            memset(bytes + from * item_size, 0, (zeroed - from) * item_size);
        }
        switch (b.is_float ? -b.frames.itemsize : b.frames.itemsize) {
        case 1: ADD_ONE(uint8_t);
        case 2: ADD_ONE(uint16_t);
        case 4: ADD_ONE(uint32_t);
        case 8: ADD_ONE(uint64_t);
        case -4: ADD_ONE(float);
        case -8: ADD_ONE(double);
        }
    }
    memset(bytes + zeroed * item_size, 0, (cells - zeroed) * item_size);
    return COUNTED;
}

KERNEL(count_events) {
    PyObject *given[4], *frames;
    Binning b;
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)(KKK)OKp", given, given + 1, given + 2, given + 3,
                          b.sensor, b.sensor + 1, b.sensor + 2, &b.start, &b.span, &b.bin_width,
                          &frames, &b.most, &b.binary) || !hold(&fields, given))
        return NULL;
    if (PyObject_GetBuffer(frames, &b.frames, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT))
        return release(&fields), NULL;
    b.is_float = strpbrk(b.frames.format, "fd") != NULL, b.bin_width += !b.bin_width;
    int outcome = COUNTED;
    Py_BEGIN_ALLOW_THREADS
    if (b.frames.itemsize)
        outcome = count_all(&fields, b);
    Py_END_ALLOW_THREADS
    release(&fields), PyBuffer_Release(&b.frames);
    return PyLong_FromLong(outcome);
}
