/* Checks on JSON values. They walk Python objects, so they keep the GIL. */
#include "kernels.h"

#include <math.h>

enum { MAX_JSON_DEPTH = 254, MAX_TREE_HEIGHT = 12 };

static bool is_plain(PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value) ||
        value == Py_None)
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

PyObject *is_plain_json(PyObject *module, PyObject *value) {
    return PyBool_FromLong(is_plain(value, 0));
}

static bool is_hex(PyObject *text, Py_ssize_t digits) {
    return PyUnicode_CheckExact(text) && PyUnicode_IS_ASCII(text) &&
           PyUnicode_GET_LENGTH(text) == digits &&
           strspn(PyUnicode_DATA(text), "0123456789abcdef") == (size_t)digits;
}

static bool is_entry(PyObject *entry) {
    Py_ssize_t count = PyList_CheckExact(entry) ? PyList_GET_SIZE(entry) : 0;
    if (count != 7 && count != 8)
        return false;
    PyObject **fields = PySequence_Fast_ITEMS(entry);
    int64_t numbers[8] = {0};
    for (int at = 1, overflow; at < count; at += 1 + (at == 5)) /* An overflow gives -1. */
        if (!PyLong_CheckExact(fields[at]) ||
            (numbers[at] = PyLong_AsLongLongAndOverflow(fields[at], &overflow)) < 0)
            return false;
    int64_t height = numbers[1], rows = numbers[2], chunks = numbers[3], size = numbers[4];
    return is_hex(fields[0], 32) && is_hex(fields[6], 16) && height <= MAX_TREE_HEIGHT &&
           0 < chunks && chunks <= rows && rows <= MAX_ROWS && numbers[5] < size &&
           size <= MAX_ROWS && numbers[7] <= MAX_ROWS;
}

PyObject *are_entries(PyObject *module, PyObject *items) {
    bool valid = PyList_CheckExact(items);
    for (Py_ssize_t at = 0; valid && at < PyList_GET_SIZE(items); at++)
        valid = is_entry(PyList_GET_ITEM(items, at));
    return PyBool_FromLong(valid);
}
