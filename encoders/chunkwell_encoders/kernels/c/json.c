/* Tells whether orjson writes a value exactly. It walks Python objects, so it keeps the GIL. */
#include "kernels.h"

#include <math.h>

enum { MAX_JSON_DEPTH = 254 };

static bool is_plain(PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value) || value == Py_None)
        return true;
    if (PyFloat_CheckExact(value))
        return isfinite(PyFloat_AS_DOUBLE(value));
    if (depth == MAX_JSON_DEPTH)
        return false;
    if (PyDict_CheckExact(value)) {
        PyObject *key, *item;
        for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &item);)
            if (!PyUnicode_CheckExact(key) || !is_plain(item, depth + 1))
                return false;
        return true;
    }
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value))
        return false;
    for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(value); at++)
        if (!is_plain(PySequence_Fast_GET_ITEM(value, at), depth + 1))
            return false;
    return true;
}

PyObject *is_plain_json(PyObject *module, PyObject *value) { return PyBool_FromLong(is_plain(value, 0)); }
