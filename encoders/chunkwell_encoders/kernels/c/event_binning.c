/* Counts events into frames. */
#include "events.h"

typedef struct {
    long long sensor[3];
    unsigned long long scales[3], start, span, bin_width, most;
    int clips, is_float;
    Py_buffer frames;
} Binning;

enum { COUNTED, OUTSIDE_SENSOR, TOO_MANY };
#define SCALED(value, field) ((uint64_t)(value) * b.scales[field] >> 32)

#define ADD_ONE(type)                                                                              \
    for (int event = 0; event < count; event++) {                                                  \
        type *cell = (type *)b.frames.buf + places[event];                                         \
        bool has_room = *cell < b.most;                                                            \
        if (!b.clips && !has_room)                                                                 \
            return TOO_MANY;                                                                       \
        *cell += has_room;                                                                         \
    }                                                                                              \
    break

INLINE int count_all(const Fields *fields, const Binning b) {
    uint64_t width = SCALED(b.sensor[0] - 1, 0) + 1, height = SCALED(b.sensor[1] - 1, 1) + 1;
    uint64_t channels = SCALED(b.sensor[2] - 1, 2) + 1;
    uint64_t cells = b.frames.len / b.frames.itemsize;
    memset(b.frames.buf, 0, b.frames.len);
    for (Py_ssize_t first = 0; first < fields->count; first += GROUP) {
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
            uint64_t since = group.t[event] - b.start;
            uint64_t x = group.xyp[0][event], y = group.xyp[1][event], p = group.xyp[2][event];
            uint64_t place = ((since / b.bin_width * channels + p) * height + y) * width + x;
            if (since <= b.span && place < cells)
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

KERNEL(count_events) {
    PyObject *given[4], *frames;
    Binning b;
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)(KKK)(KKK)OKp", given, given + 1, given + 2,
                          given + 3, b.sensor, b.sensor + 1, b.sensor + 2, b.scales, b.scales + 1,
                          b.scales + 2, &b.start, &b.span, &b.bin_width, &frames, &b.most,
                          &b.clips) ||
        !hold(&fields, given))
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
