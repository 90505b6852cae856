/* What the kernels for events share. docs/format.md describes the pieces. */
#include "kernels.h"

enum { HAS_Y = 1, HAS_P = 2, P_AS_BITS = 4, UNSORTED = 8, PACKED = 16, LOW_WIDTH_SHIFT = 5 };
enum { PIECE_EVENTS = 1 << 14, PIECE_HEADER = 15, GROUP = 32, BACKWARDS = 128 };
/* GROUP_BYTES is the largest packed group, without its header. WORD_BITS is the most that one
 * 8-byte load or store can carry at any bit offset. PADDING is slack for such accesses. */
enum { GROUP_BYTES = GROUP * (64 + 3 * 31) / 8, WORD_BITS = 56, PADDING = 16 };

#ifdef __x86_64__
#define WITH_AVX2 __attribute__((target("avx2,bmi2")))
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#else
#define WITH_AVX2
#define HAS_AVX2 false
#endif

INLINE uint64_t low_bits(int count) { return ((uint64_t)1 << count) - 1; }

INLINE int event_size(int layout) {
    return 12 + (layout & HAS_Y ? 4 : 0) + (layout & HAS_P ? 4 : 0);
}

INLINE void store_event(uint8_t *out, int layout, uint64_t t, uint32_t x, uint32_t y, uint32_t p) {
    memcpy(out, &t, 8), memcpy(out + 8, &x, 4);
    if (layout & HAS_Y)
        memcpy(out + 12, &y, 4);
    if (layout & HAS_P)
        memcpy(out + event_size(layout) - 4, &p, 4);
}

/* t, x, y and p, as equally long arrays of int32 or int64 with any stride. y and p may be None. */
typedef struct {
    Py_buffer buffers[4];
    Py_ssize_t count;
} Fields;

static inline void release(Fields *fields) {
    for (int field = 0; field < 4; field++)
        PyBuffer_Release(&fields->buffers[field]);
}

/* Acquires the buffers of the four fields. On failure, raises and returns false. */
static inline bool hold(Fields *fields, PyObject *given[4]) {
    *fields = (Fields){.count = 0};
    for (int field = 0; field < 4; field++) {
        Py_buffer *buffer = &fields->buffers[field];
        if (field > 1 && given[field] == Py_None)
            continue;
        if (PyObject_GetBuffer(given[field], buffer, PyBUF_STRIDES))
            return release(fields), false;
        if (buffer->ndim != 1 || (buffer->itemsize != 4 && buffer->itemsize != 8) ||
            buffer->shape[0] != fields->buffers[0].shape[0])
            return release(fields),
                   PyErr_Format(PyExc_ValueError, "the fields do not fit together");
    }
    fields->count = fields->buffers[0].shape[0];
    return true;
}

typedef struct {
    uint64_t t[GROUP];
    uint32_t xyp[3][GROUP];
} Group;

/* Loads up to GROUP events and returns how many. The last is repeated to fill the group. An absent
 * field is 0, and a negative or too large x, y or p becomes 2^31 or more. */
INLINE int load_group(const Fields *fields, Py_ssize_t first, Group *group) {
    int count = Py_MIN(fields->count - first, GROUP);
    for (int field = 0; field < 4; field++) {
        const Py_buffer *buffer = &fields->buffers[field];
        uint32_t *values = group->xyp[field ? field - 1 : 0];
        if (!buffer->obj) {
            memset(values, 0, GROUP * sizeof *values);
            continue;
        }
        Py_ssize_t stride = buffer->strides[0];
        const uint8_t *at = (const uint8_t *)buffer->buf + first * stride;
#define LOAD_EACH(target, value)                                                                   \
    _Pragma("GCC unroll 8") for (int event = 0; event < count; event++)                            \
        target[event] = value(at + event * stride)
#define INT32(at) (int32_t)load(at, 4)
#define INT64(at) load(at, 8)
#define SATURATED(at) Py_MIN(load(at, 8), UINT32_MAX)
        if (buffer->itemsize == 4 && field) {
            LOAD_EACH(values, INT32);
        } else if (field) {
            LOAD_EACH(values, SATURATED);
        } else if (buffer->itemsize == 4) {
            LOAD_EACH(group->t, INT32);
        } else {
            LOAD_EACH(group->t, INT64);
        }
    }
    for (int event = count; event < GROUP; event++) {
        group->t[event] = group->t[count - 1];
        for (int field = 0; field < 3; field++)
            group->xyp[field][event] = group->xyp[field][count - 1];
    }
    return count;
}

/* Finds the lowest and highest x, y and p. Returns false if an event is outside the sensor. */
INLINE bool find_extent(const Group *group, const long long sensor[3], uint32_t lows[3],
                        uint32_t highs[3]) {
    for (int field = 0; field < 3; field++) {
        uint32_t low = UINT32_MAX, high = 0;
        for (int event = 0; event < GROUP; event++) {
            uint32_t value = group->xyp[field][event];
            low = Py_MIN(low, value), high = Py_MAX(high, value);
        }
        if (high >= sensor[field] || high >> 31)
            return false;
        lows[field] = low, highs[field] = high;
    }
    return true;
}
