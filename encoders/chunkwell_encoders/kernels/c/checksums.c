/* The checksums of a chunk's blocks, for its footer, or of samples. */
#include "kernels.h"

static bool checksum_all(const Py_buffer *data, const uint8_t *sizes, const Py_buffer *seeds,
                         int64_t count, uint8_t *out) {
    for (int64_t number = 0, at = 0; number < count; number++) {
        uint64_t size = load(sizes + 8 * number, 8);
        if (size > (uint64_t)(data->len - at))
            return false;
        uint64_t seed = number < seeds->len / 8 ? load((uint8_t *)seeds->buf + 8 * number, 8) : 0;
        uint64_t digest = seeded_checksum((const uint8_t *)data->buf + at, size, seed);
        memcpy(out + 8 * number, &digest, 8);
        at += size;
    }
    return true;
}

KERNEL(checksum_blocks) {
    Py_buffer data, sizes, seeds = {NULL};
    if (!PyArg_ParseTuple(arguments, "y*y*|y*", &data, &sizes, &seeds))
        return NULL;
    PyObject *digests = PyBytes_FromStringAndSize(NULL, sizes.len / 8 * 8);
    if (digests) {
        bool fits;
        Py_BEGIN_ALLOW_THREADS
        fits = checksum_all(&data, sizes.buf, &seeds, sizes.len / 8,
                            (uint8_t *)PyBytes_AS_STRING(digests));
        Py_END_ALLOW_THREADS
        if (!fits && !PyErr_Occurred())
            PyErr_SetString(PyExc_ValueError, "a block lies outside the data");
        if (PyErr_Occurred())
            Py_CLEAR(digests);
    }
    PyBuffer_Release(&data), PyBuffer_Release(&sizes), PyBuffer_Release(&seeds);
    return digests;
}
