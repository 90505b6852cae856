/* Finds and paints the runs of masks. */
#include "kernels.h"

static const char BAD_RUNS[] = "its runs do not add up";

/* The first byte from `at` that differs from the one `distance` before it, or `size`. */
INLINE int64_t next_change(const uint8_t *data, int64_t at, int64_t size, int distance) {
    for (; size - at >= 32; at += 32) {
        uint64_t differs = 0;
        for (int word = 0; word < 32; word += 8)
            differs |= load(data + at + word, 8) ^ load(data + at + word - distance, 8);
        if (differs)
            break;
    }
    while (size - at >= 8 && load(data + at, 8) == load(data + at - distance, 8))
        at += 8;
    while (at < size && data[at] == data[at - distance])
        at++;
    return at;
}

/* Returns how many runs start after the first, at most `most`, or -1 for lack of memory. */
static int64_t list_starts(const uint8_t *data, int64_t size, int item_size, bool is_bool,
                           int64_t most, int64_t **starts) {
    int64_t count = 0, capacity = 0;
    bool state = false; /* Boolean runs start with False, and any byte but 0 is True. */
    for (int64_t at = 0; at < size && count < most;) {
        if (is_bool ? (data[at] != 0) != state : at > 0) {
            if (count == capacity) {
                int64_t *grown = realloc(*starts, (capacity = 2 * capacity + 1024) * sizeof *grown);
                if (!grown)
                    return -1;
                *starts = grown;
            }
            (*starts)[count++] = at / item_size, state = !state;
        }
        at = next_change(data, at + item_size, size, item_size) & -item_size;
    }
    return count;
}

static bool is_item_size(Py_ssize_t size) {
    if (size == 1 || size == 2 || size == 4 || size == 8)
        return true;
    return PyErr_Format(PyExc_ValueError, "a mask's items have 1, 2, 4 or 8 bytes");
}

KERNEL(find_runs) {
    PyObject *array, *found = NULL;
    Py_buffer flat;
    long long most;
    if (!PyArg_ParseTuple(arguments, "OL", &array, &most) ||
        PyObject_GetBuffer(array, &flat, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT))
        return NULL;
    if (is_item_size(flat.itemsize)) {
        int64_t *starts = NULL, count;
        Py_BEGIN_ALLOW_THREADS
        count =
            list_starts(flat.buf, flat.len, flat.itemsize, strchr(flat.format, '?'), most, &starts);
        Py_END_ALLOW_THREADS
        found = count < 0       ? PyErr_NoMemory()
                : count >= most ? Py_NewRef(Py_None)
                                : PyBytes_FromStringAndSize((char *)starts, count * sizeof *starts);
        free(starts);
    }
    PyBuffer_Release(&flat);
    return found;
}

INLINE void repeat(uint8_t *out, uint64_t value, int item_size, uint64_t count) {
    for (uint64_t index = 0; index < count; index++)
        memcpy(out + index * item_size, &value, item_size);
}

static Problem paint(const uint8_t *planes, int width, int64_t count, const uint8_t *values,
                     uint8_t *out, int64_t size, int item_size) {
    enum { ZEROED_AHEAD = 32 << 10 };
    uint64_t lengths[2] = {0, 0}; /* Each is stored as its difference from the one two before. */
    int64_t at = 0, zeroed = 0;
    for (int64_t run = 0; run < count; run++) {
        uint64_t length = lengths[run & 1] += unzigzag(from_planes(planes, count, width, run));
        if (length > (uint64_t)size || (int64_t)length * item_size > size - at)
            return BAD_RUNS;
        uint64_t value = values ? load(values + run * item_size, item_size) : (uint64_t)(run & 1);
        int64_t end = at + length * item_size;
        /* Most of a mask is 0. Long fills are the quickest, and these stay in the cache. */
        if (end > zeroed) {
            int64_t from = zeroed;
            zeroed = Py_MIN(end + ZEROED_AHEAD, size);
            clear(out + from, zeroed - from);
        }
        switch (value ? item_size : 0) {
        case 1: memset(out + at, value, length); break;
        case 2: repeat(out + at, value, 2, length); break;
        case 4: repeat(out + at, value, 4, length); break;
        case 8: repeat(out + at, value, 8, length); break;
        }
        at = end;
    }
    return count && at == size ? NULL : BAD_RUNS;
}

KERNEL(paint_runs) {
    PyObject *array;
    Py_buffer runs, out;
    if (!PyArg_ParseTuple(arguments, "y*O", &runs, &array))
        return NULL;
    if (PyObject_GetBuffer(array, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT))
        return PyBuffer_Release(&runs), NULL;
    Problem problem = "its runs are cut short";
    if (is_item_size(out.itemsize) && runs.len > 9) {
        const uint8_t *data = runs.buf;
        int width = data[0], value_size = strchr(out.format, '?') ? 0 : out.itemsize;
        uint64_t count = load(data + 1, 8), rest = runs.len - 9;
        Py_BEGIN_ALLOW_THREADS
        if (1 <= width && width <= 8 && count <= rest && count * (width + value_size) == rest)
            problem = paint(data + 9, width, count, value_size ? data + 9 + count * width : NULL,
                            out.buf, out.len, out.itemsize);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&runs), PyBuffer_Release(&out);
    return problem ? raise_problem(problem) : Py_NewRef(Py_None);
}
