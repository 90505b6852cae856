/* Undoes the filters of a PNG's lines. Libraries do that only together with their own inflating. */
#include "kernels.h"

enum { NONE, SUB, UP, AVERAGE, PAETH, MOST_STEP = 4 };

/* The neighbour that is nearest to `left + above - corner`, chosen with no branch. */
INLINE int nearest(int left, int above, int corner) {
    int threshold = 3 * corner - left - above, low = Py_MIN(left, above), high = Py_MAX(left, above);
    int rest = high <= threshold ? low : corner;
    return threshold <= low ? high : rest;
}

/* `step` is a constant, so that the pixels to the left stay in registers. */
INLINE void undo(int filter, int step, const uint8_t *restrict line, const uint8_t *restrict above,
                 uint8_t *restrict out, int64_t size) {
    uint8_t left[MOST_STEP] = {0}, corner[MOST_STEP] = {0};
#define EACH(guess)                                                                                \
    for (int64_t pixel = 0; pixel < size; pixel += step)                                           \
        for (int64_t n = 0, at = pixel; n < step; n++, at++)                                       \
            out[at] = left[n] = line[at] + (guess), corner[n] = above[at];                         \
    break
    switch (filter) {
    case NONE: memcpy(out, line, size); break;
    case SUB: EACH(left[n]);
    case UP: EACH(above[at]);
    case AVERAGE: EACH((left[n] + above[at]) >> 1);
    case PAETH: EACH(nearest(left[n], above[at], corner[n]));
    }
}

static bool undo_all(const uint8_t *line, int step, const uint8_t *above, uint8_t *out,
                     int64_t lines, int64_t size) {
    for (; lines--; above = out, out += size, line += size) {
        int filter = *line++;
        if (filter > PAETH)
            return false;
        switch (step) {
        case 1: undo(filter, 1, line, above, out, size); break;
        case 2: undo(filter, 2, line, above, out, size); break;
        case 3: undo(filter, 3, line, above, out, size); break;
        case 4: undo(filter, 4, line, above, out, size); break;
        }
    }
    return true;
}

KERNEL(unfilter_png) {
    PyObject *array;
    Py_buffer data, out;
    int step;
    if (!PyArg_ParseTuple(arguments, "y*iO", &data, &step, &array))
        return NULL;
    if (PyObject_GetBuffer(array, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE))
        return PyBuffer_Release(&data), NULL;
    int64_t lines = out.ndim && out.len ? out.shape[0] : 0, size = lines ? out.len / lines : 0;
    bool fits = lines && 1 <= step && step <= 4 && size % step == 0 && data.len == out.len + lines;
    uint8_t *zeros = fits ? calloc(size, 1) : NULL;
    Py_BEGIN_ALLOW_THREADS
    fits = zeros && undo_all(data.buf, step, zeros, out.buf, lines, size);
    Py_END_ALLOW_THREADS
    free(zeros), PyBuffer_Release(&data), PyBuffer_Release(&out);
    return PyBool_FromLong(fits);
}
