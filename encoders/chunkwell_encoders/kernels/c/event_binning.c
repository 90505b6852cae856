/* Counts events into frames, or only finds their cells. */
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

/* Finds the cells of the group of events from `first`, leaving out those in none of the `cells`.
 * Returns how many are left, or -1 if one is outside the sensor. */
INLINE int place_group(const Fields *fields, Py_ssize_t first, const Binning b, const Bins bins,
                       uint64_t cells, uint64_t *places) {
    uint64_t width = SCALED(b.sensor[0] - 1, 0) + 1, height = SCALED(b.sensor[1] - 1, 1) + 1;
    uint64_t channels = SCALED(b.sensor[2] - 1, 2) + 1;
    Group group;
    uint32_t lows[3], highs[3];
    int loaded = load_group(fields, first, &group), count = 0;
    if (!find_extent(&group, b.sensor, lows, highs))
        return -1;
    for (int field = 0; field < 3; field++)
        for (int event = 0; event < GROUP; event++)
            group.xyp[field][event] = SCALED(group.xyp[field][event], field);
    for (int event = 0; event < loaded; event++) {
        uint64_t since = group.t[event] - bins.start;
        uint64_t x = group.xyp[0][event], y = group.xyp[1][event], p = group.xyp[2][event];
        uint64_t step = since * bins.factor / bins.bin_width;
        uint64_t place = ((step * channels + p) * height + y) * width + x;
        if (since <= bins.span && place < cells)
            places[count++] = place;
    }
    return count;
}

/* Counts the events from `first` to the end of `fields` into `size` bytes of frames. */
INLINE int count_all(const Fields *fields, Py_ssize_t first, const Binning b, const Bins bins,
                     uint8_t *out, Py_ssize_t size) {
    uint64_t places[GROUP], cells = size / b.frames.itemsize;
    memset(out, 0, size);
    for (; first < fields->count; first += GROUP) {
        int count = place_group(fields, first, b, bins, cells, places);
        if (count < 0)
            return OUTSIDE_SENSOR;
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

/* Returns a recording's bins, and ends `fields`, which has `total` events, where it ends. */
static Bins enter_recording(const uint8_t *table, Py_ssize_t at, Fields *fields, uint64_t total) {
    Bins bins;
    memcpy(&bins, table + at * sizeof bins, sizeof bins);
    bins.bin_width += !bins.bin_width, fields->count = Py_MIN(bins.end, total);
    return bins;
}

static int count_each(Fields fields, const Binning b, const uint8_t *table, Py_ssize_t count) {
    Py_ssize_t size = b.frames.len / b.frames.itemsize / count * b.frames.itemsize;
    uint64_t first = 0, total = fields.count;
    int outcome = COUNTED;
    for (Py_ssize_t at = 0; at < count && !outcome; at++, first = fields.count) {
        Bins bins = enter_recording(table, at, &fields, total);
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

/* Writes each event's cell to `b.frames`, and to `ends` where each recording's cells end. */
static bool place_each(Fields fields, const Binning b, const uint8_t *table, Py_ssize_t count,
                       uint64_t cells, char *ends) {
    uint64_t first = 0, total = fields.count, places[GROUP];
    int64_t done = 0, room = b.frames.len / sizeof(int32_t);
    for (Py_ssize_t at = 0; at < count; at++, first = fields.count) {
        Bins bins = enter_recording(table, at, &fields, total);
        for (; first < (uint64_t)fields.count; first += GROUP) {
            int found = place_group(&fields, first, b, bins, cells, places);
            if (found < 0 || found > room - done)
                return false;
            for (int event = 0; event < found; event++) {
                int32_t place = places[event];
                memcpy((char *)b.frames.buf + done++ * sizeof place, &place, sizeof place);
            }
        }
        memcpy(ends + at * sizeof done, &done, sizeof done);
    }
    return true;
}

KERNEL(place_events) {
    PyObject *given[4], *out;
    const uint8_t *table;
    Py_ssize_t table_size;
    unsigned long long cells;
    Binning b;
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)(KKK)y#KO", given, given + 1, given + 2, given + 3,
                          b.sensor, b.sensor + 1, b.sensor + 2, b.scales, b.scales + 1,
                          b.scales + 2, &table, &table_size, &cells, &out) ||
        !hold(&fields, given))
        return NULL;
    if (PyObject_GetBuffer(out, &b.frames, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE))
        return release(&fields), NULL;
    Py_ssize_t count = table_size / sizeof(Bins);
    PyObject *ends = PyBytes_FromStringAndSize(NULL, count * sizeof(int64_t));
    if (ends) {
        bool done;
        Py_BEGIN_ALLOW_THREADS
        done = place_each(fields, b, table, count, cells, PyBytes_AS_STRING(ends));
        Py_END_ALLOW_THREADS
        if (!done)
            Py_SETREF(ends, Py_NewRef(Py_None));
    }
    release(&fields), PyBuffer_Release(&b.frames);
    return ends;
}
