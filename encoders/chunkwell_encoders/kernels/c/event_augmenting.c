/* Flips, shifts, rescales, jitters and randomly drops events. */
#include "events.h"

typedef struct {
    long long sensor[3], shifts[3];
    int flips[3];
    double scale;
    unsigned long long key, dropped;
    Py_buffer noise, out;
} Changes;

enum { OUTSIDE_SENSOR = -1, TIME_TOO_LARGE = -2, NOISE_BITS = 14 };
#define MAX_TIME 0x1p60

INLINE int64_t augment_all(const Fields *fields, const Changes c, int layout) {
    uint8_t *out = c.out.buf;
    bool is_too_large = false;
    for (Py_ssize_t first = 0; first < fields->count; first += GROUP) {
        Group group;
        uint32_t lows[3], highs[3], is_kept[GROUP];
        int count = load_group(fields, first, &group);
        if (!find_extent(&group, c.sensor, lows, highs))
            return OUTSIDE_SENSOR;
        for (int event = 0; event < GROUP; event++)
            is_kept[event] = 1;
        for (int field = 0; field < 3; field++) {
            uint32_t last = c.sensor[field] - 1, shift = c.shifts[field];
            for (int event = 0; event < GROUP; event++) {
                uint32_t value = group.xyp[field][event] + shift;
                is_kept[event] &= value <= last;
                group.xyp[field][event] = c.flips[field] ? last - value : value;
            }
        }
        for (int event = 0; c.scale != 1 && event < count; event++) {
            double scaled = (int64_t)group.t[event] * c.scale;
            bool fits = __builtin_fabs(scaled) <= MAX_TIME;
            is_too_large |= !fits, group.t[event] = fits ? (int64_t)scaled : 0;
        }
        for (int event = 0; (c.dropped || c.noise.len) && event < count; event++) {
            uint64_t bits = scramble(c.key, first + event);
            is_kept[event] &= (uint32_t)bits >= c.dropped;
            if (c.noise.len) {
                int64_t before = group.t[event];
                group.t[event] += load((uint8_t *)c.noise.buf + 8 * (bits >> (64 - NOISE_BITS)), 8);
                is_kept[event] &= ((int64_t)group.t[event] >= 0) | (before < 0);
            }
        }
        for (int event = 0; event < count; event++) {
            store_event(out, layout, group.t[event], group.xyp[0][event], group.xyp[1][event],
                        group.xyp[2][event]);
            out += is_kept[event] * event_size(layout);
        }
    }
    return is_too_large ? TIME_TOO_LARGE : (out - (uint8_t *)c.out.buf) / event_size(layout);
}

KERNEL(augment_events) {
    PyObject *given[4], *result = NULL;
    Changes c = {.shifts = {0}};
    Fields fields;
    if (!PyArg_ParseTuple(arguments, "OOOO(LLL)(LL)(ppp)dKKy*w*", given, given + 1, given + 2,
                          given + 3, c.sensor, c.sensor + 1, c.sensor + 2, c.shifts, c.shifts + 1,
                          c.flips, c.flips + 1, c.flips + 2, &c.scale, &c.key, &c.dropped, &c.noise,
                          &c.out))
        return NULL;
    if (hold(&fields, given)) {
        int layout = (given[2] != Py_None ? HAS_Y : 0) | (given[3] != Py_None ? HAS_P : 0);
        if (c.out.len / event_size(layout) < fields.count ||
            (c.noise.len && c.noise.len != 8 << NOISE_BITS)) {
            PyErr_Format(PyExc_ValueError, "the arguments do not fit together");
        } else {
            int64_t kept;
            Py_BEGIN_ALLOW_THREADS
            kept = augment_all(&fields, c, layout);
            Py_END_ALLOW_THREADS
            result = PyLong_FromLongLong(kept);
        }
        release(&fields);
    }
    PyBuffer_Release(&c.noise), PyBuffer_Release(&c.out);
    return result;
}
