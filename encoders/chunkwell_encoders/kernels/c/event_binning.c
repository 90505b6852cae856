/* Counts events into frames. */
#include "events.h"

typedef struct {
    long long sensor[3];
    unsigned long long scales[3], most;
    int clips, is_float;
    Py_buffer frames;
} Binning;

/* One recording's entry in the table of bins. */
typedef struct {
    uint64_t end, start, span, factor, bin_width;
} Bins;

enum { COUNTED, OUTSIDE_SENSOR, TOO_MANY };
#define SCALED(value, field) ((uint64_t)(value) * b.scales[field] >> 32)

#define ADD_ONE(type)                                                                              \
    for (int event = 0; event < count; event++) {                                                  \
        type *cell = (type *)out + places[event];                                                  \
        bool has_room = *cell < b.most;                                                            \
        if (!b.clips && !has_room)                                                                 \
            return TOO_MANY;                                                                       \
        *cell += has_room;                                                                         \
    }                                                                                              \
    break

/* Counts the events from `first` to the end of `fields` into `size` bytes of frames. */
INLINE int count_all(const Fields *fields, Py_ssize_t first, const Binning b, const Bins bins,
                     uint8_t *out, Py_ssize_t size) {
    uint64_t width = SCALED(b.sensor[0] - 1, 0) + 1, height = SCALED(b.sensor[1] - 1, 1) + 1;
    uint64_t channels = SCALED(b.sensor[2] - 1, 2) + 1;
    uint64_t cells = size / b.frames.itemsize;
    memset(out, 0, size);
    for (; first < fields->count; first += GROUP) {
        Group group;
        uint32_t lows[3], highs[3];
        int loaded = load_group(fields, first, &group), count = 0;
        if (!find_extent(&group, b.sensor, lows, highs))
            return OUTSIDE_SENSOR;
        for (int field = 0; field < 3; field++)
            for (int event = 0; event < GROUP; event++)
                group.xyp[field][event] = SCALED(group.xyp[field][event], field);
        uint64_t places[GROUP];
        for (int event = 0; event < loaded; event++) {
            uint64_t since = group.t[event] - bins.start;
            uint64_t x = group.xyp[0][event], y = group.xyp[1][event], p = group.xyp[2][event];
            uint64_t step = since * bins.factor / bins.bin_width;
            uint64_t place = ((step * channels + p) * height + y) * width + x;
            if (since <= bins.span && place < cells)
                places[count++] = place;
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
    return COUNTED;
}

static int count_each(Fields fields, const Binning b, const uint8_t *table, Py_ssize_t count) {
    Py_ssize_t size = b.frames.len / b.frames.itemsize / count * b.frames.itemsize;
    uint64_t first = 0, total = fields.count;
    int outcome = COUNTED;
    for (Py_ssize_t at = 0; at < count && !outcome; at++, first = fields.count) {
        Bins bins;
        memcpy(&bins, table + at * sizeof bins, sizeof bins);
        bins.bin_width += !bins.bin_width, fields.count = Py_MIN(bins.end, total);
        outcome = count_all(&fields, first, b, bins, (uint8_t *)b.frames.buf + at * size, size);
    }
    return outcome;
}

KERNEL(count_events) {
    PyObject *given[4], *frames;
    const uint8_t *table;
    Py_ssize_t table_size;
    Binning b;
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)(KKK)y#OKp", given, given + 1, given + 2, given + 3,
                          b.sensor, b.sensor + 1, b.sensor + 2, b.scales, b.scales + 1,
                          b.scales + 2, &table, &table_size, &frames, &b.most, &b.clips) ||
        !hold(&fields, given))
        return NULL;
    if (PyObject_GetBuffer(frames, &b.frames, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT))
        return release(&fields), NULL;
    b.is_float = strpbrk(b.frames.format, "fd") != NULL;
    Py_ssize_t count = table_size / sizeof(Bins);
    int outcome = COUNTED;
    Py_BEGIN_ALLOW_THREADS
    if (b.frames.itemsize && count)
        outcome = count_each(fields, b, table, count);
    Py_END_ALLOW_THREADS
    release(&fields), PyBuffer_Release(&b.frames);
    return PyLong_FromLong(outcome);
}
