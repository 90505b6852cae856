/* Looks up positions in a pseudo-random permutation, in constant memory. */
#include "kernels.h"

enum { LANES = 4 };

/* Takes LANES cells through the Feistel network together, so that their multiplications overlap. */
INLINE void feistel(uint64_t *cells, int lanes, uint64_t side, const Py_buffer *keys) {
    uint64_t left[LANES], right[LANES];
    for (int lane = 0; lane < lanes; lane++)
        left[lane] = cells[lane] / side, right[lane] = cells[lane] % side;
    for (Py_ssize_t at = 0; at + 8 <= keys->len; at += 8) {
        uint64_t key = load((const uint8_t *)keys->buf + at, 8);
        for (int lane = 0; lane < lanes; lane++) {
            uint64_t mixed = left[lane] + ((scramble(key, right[lane]) >> 32) * side >> 32);
            left[lane] = right[lane], right[lane] = Py_MIN(mixed, mixed - side);
        }
    }
    for (int lane = 0; lane < lanes; lane++)
        cells[lane] = left[lane] * side + right[lane];
}

static bool permute_all(const Py_buffer *positions, uint64_t length, uint64_t side,
                        const Py_buffer *keys, uint8_t *rows) {
    for (Py_ssize_t at = 0, size; (size = Py_MIN(positions->len - at, 8 * LANES)) > 0; at += size) {
        uint64_t cells[LANES] = {0};
        memcpy(cells, (const uint8_t *)positions->buf + at, size);
        for (int lane = 0; lane < LANES; lane++)
            if (cells[lane] >= length)
                return false;
        feistel(cells, LANES, side, keys);
        for (int lane = 0; lane < LANES; lane++)
            while (cells[lane] >= length) /* The cycle leads back into the range that it left. */
                feistel(cells + lane, 1, side, keys);
        memcpy(rows + at, cells, size);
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
