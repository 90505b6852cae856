/* The module, and its link to the libraries that checksum and decompress. */
#include "kernels.h"

enum { LZ4 = 1, ZSTD = 2, BLOSC = 3 };

const char NO_MEMORY[] = "there is no memory left";

static PyObject *damaged, *python_checksum, *python_decompress;
/* Each is NULL until `use_function` sets it. The Python functions above are the fallback. */
static uint64_t (*xxh3)(const void *, size_t, uint64_t seed);
static int (*lz4)(const char *, char *, int, int);
static size_t (*zstd)(void *, size_t, const void *, size_t);
static int (*blosc)(const void *, void *, size_t, int threads);

PyObject *raise_problem(Problem problem) {
    if (!PyErr_Occurred())
        PyErr_SetString(problem == NO_MEMORY ? PyExc_MemoryError : damaged, problem);
    return NULL;
}

/* If the Python fallback raises, returns 0 and leaves the exception set for `raise_problem`. */
uint64_t seeded_checksum(const uint8_t *data, int64_t size, uint64_t seed) {
    if (xxh3)
        return xxh3(data, size, seed);
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *found = NULL;
    if (!PyErr_Occurred())
        found = PyObject_CallFunction(python_checksum, "y#K", data, (Py_ssize_t)size,
                                      (unsigned long long)seed);
    uint64_t digest = found ? PyLong_AsUnsignedLongLong(found) : 0;
    Py_XDECREF(found);
    PyGILState_Release(state);
    return digest;
}

static bool decompress_in_python(int64_t codec, const uint8_t *data, int64_t size, uint8_t *out,
                                 int64_t out_size) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *found = PyObject_CallFunction(python_decompress, "Ly#L", (long long)codec, data,
                                            (Py_ssize_t)size, (long long)out_size);
    Py_buffer result;
    bool done = found && PyObject_GetBuffer(found, &result, PyBUF_SIMPLE) == 0;
    if (done) {
        if ((done = result.len == out_size))
            memcpy(out, result.buf, out_size);
        PyBuffer_Release(&result);
    }
    Py_XDECREF(found);
    PyGILState_Release(state);
    return done;
}

/* Whether a zstd frame's header states a content size of `out_size`. Our format requires that
 * field, though zstd treats it as optional. */
static bool zstd_states(const uint8_t *data, int64_t size, int64_t out_size) {
    int flags = size > 4 ? data[4] : 0, is_one_segment = flags >> 5 & 1;
    int width = flags >> 6 ? 1 << (flags >> 6) : is_one_segment;
    int start = 6 - is_one_segment + (1 << (flags & 3)) / 2;
    return width && start + width <= size &&
           load(data + start, width) + (width == 2 ? 256 : 0) == (uint64_t)out_size;
}

Problem decompress(int64_t codec, const uint8_t *data, int64_t size, uint8_t *out,
                   int64_t out_size) {
    bool done;
    if (codec == LZ4 && lz4)
        done = lz4((const char *)data, (char *)out, size, out_size) == out_size;
    else if (codec == ZSTD && zstd)
        done = zstd_states(data, size, out_size) &&
               zstd(out, out_size, data, size) == (size_t)out_size;
    else if (codec == BLOSC && blosc) /* Blosc trusts its header's sizes, so check them. */
        done = size >= 16 && load(data + 4, 4) == (uint64_t)out_size &&
               load(data + 12, 4) == (uint64_t)size && blosc(data, out, out_size, 1) == out_size;
    else
        done = decompress_in_python(codec, data, size, out, out_size);
    return done ? NULL : "a block does not decompress to its recorded size";
}

static KERNEL(link_python) {
    if (!PyArg_ParseTuple(arguments, "OOO", &damaged, &python_checksum, &python_decompress))
        return NULL;
    Py_INCREF(arguments); /* The tuple keeps all three alive for the life of the process. */
    Py_RETURN_NONE;
}

static KERNEL(use_function) {
    int codec;
    unsigned long long number;
    if (!PyArg_ParseTuple(arguments, "iK", &codec, &number))
        return NULL;
    void *address = (void *)(uintptr_t)number;
    if (codec == LZ4)
        lz4 = address;
    else if (codec == ZSTD)
        zstd = address;
    else if (codec == BLOSC)
        blosc = address;
    else
        xxh3 = address;
    Py_RETURN_NONE;
}

#define METHOD(name) {#name, name, METH_VARARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(link_python),
    METHOD(use_function),
    METHOD(checksum_blocks),
    METHOD(permute),
    METHOD(find_chunk),
    METHOD(locate),
    METHOD(measure),
    METHOD(shapes),
    METHOD(stored_ranges),
    METHOD(gather),
    METHOD(gather_into),
    METHOD(gather_boxes),
    METHOD(pack_events),
    METHOD(unpack_events),
    METHOD(unpack_events_between),
    METHOD(count_events),
    METHOD(augment_events),
    METHOD(find_runs),
    METHOD(paint_runs),
    METHOD(crop_runs),
    METHOD(jpeg_region),
    METHOD(use_jpeg_functions),
    METHOD(pack_rgb),
    METHOD(unfilter_png),
    {"is_plain_json", is_plain_json, METH_O, NULL},
    {"are_entries", are_entries, METH_O, NULL},
    {NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "_compiled",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__compiled(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &FooterType) || PyModule_AddType(module, &ChunkType)))
        Py_CLEAR(module);
    return module;
}
