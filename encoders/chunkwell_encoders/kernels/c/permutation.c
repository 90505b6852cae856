/* Looks up positions in a pseudo-random permutation, in constant memory. */
#include "kernels.h"

INLINE uint64_t feistel(uint64_t cell, uint64_t side, const Py_buffer *keys) {
    uint64_t left = cell / side, right = cell % side;
    for (Py_ssize_t at = 0; at + 8 <= keys->len; at += 8) {
        uint64_t key = load((const uint8_t *)keys->buf + at, 8);
        uint64_t mixed = left + ((scramble(key, right) >> 32) * side >> 32);
        left = right, right = Py_MIN(mixed, mixed - side);
    }
    return left * side + right;
}

static bool permute_all(const Py_buffer *positions, uint64_t length, uint64_t side,
                        const Py_buffer *keys, uint8_t *rows) {
    for (Py_ssize_t at = 0; at + 8 <= positions->len; at += 8) {
        uint64_t cell = load((const uint8_t *)positions->buf + at, 8);
        if (cell >= length)
            return false;
        do /* The cycle leads back into the range that it left. */
            cell = feistel(cell, side, keys);
        while (cell >= length);
        memcpy(rows + at, &cell, 8);
    }
    return true;
}

KERNEL(permute) {
    Py_buffer positions, keys, rows;
    long long length, side;
    if (!PyArg_ParseTuple(arguments, "y*LLy*w*", &positions, &length, &side, &keys, &rows))
        return NULL;
    bool fits = side > 0 && side <= UINT32_MAX && positions.len == rows.len &&
                (length <= 0 || (uint64_t)length <= (uint64_t)side * side);
    Py_BEGIN_ALLOW_THREADS
    fits = fits && permute_all(&positions, Py_MAX(length, 0), side, &keys, rows.buf);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&positions), PyBuffer_Release(&keys), PyBuffer_Release(&rows);
    if (!fits)
        return PyErr_Format(PyExc_ValueError, "a position lies outside the permutation");
    Py_RETURN_NONE;
}
