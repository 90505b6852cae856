/* Finds, paints and crops the runs of masks. */
#include "kernels.h"

static const char BAD_RUNS[] = "its runs do not add up";
static const char CUT_SHORT[] = "its runs are cut short";

/* Returns the first offset from `at` whose byte differs from the one `distance` before it, or
 * `size` if there is none. */
INLINE int64_t next_change(const uint8_t *data, int64_t at, int64_t size, int distance) {
    while (size - at >= 8 && load(data + at, 8) == load(data + at - distance, 8))
        at += 8;
    while (at < size && data[at] == data[at - distance])
        at++;
    return at;
}

/* Lists in `*starts` where each run but the first starts, stopping at `most`. Returns how many it
 * listed, or -1 if out of memory. The caller frees `*starts`. */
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

INLINE void fill(uint8_t *out, uint64_t value, int item_size, uint64_t count) {
    switch (item_size) {
    case 1: memset(out, value, count); break;
    case 2: repeat(out, value, 2, count); break;
    case 4: repeat(out, value, 4, count); break;
    case 8: repeat(out, value, 8, count); break;
    }
}

/* The state of a sequential read of a sample's runs. */
typedef struct {
    const uint8_t *planes, *values;
    int width, item_size;
    int64_t count;
    uint64_t lengths[2]; /* The last two lengths. A length is stored relative to that two before. */
} MaskRuns;

/* Parses a sample's header. `out` must have the mask's dtype. Returns false if the sample's size
 * does not match its header. */
static bool open_runs(MaskRuns *runs, const Py_buffer *sample, const Py_buffer *out) {
    if (!is_item_size(out->itemsize) || sample->len <= 9)
        return false;
    const uint8_t *data = sample->buf;
    int width = data[0], value_size = strchr(out->format, '?') ? 0 : out->itemsize;
    uint64_t count = load(data + 1, 8), rest = sample->len - 9;
    if (width < 1 || width > 8 || count > rest || count * (width + value_size) != rest)
        return false;
    const uint8_t *values = value_size ? data + 9 + count * width : NULL;
    *runs = (MaskRuns){data + 9, values, width, out->itemsize, count};
    return true;
}

/* Decodes a run's length. It must be called once for each run, in order. */
INLINE uint64_t length_of(MaskRuns *runs, int64_t run) {
    return runs->lengths[run & 1] +=
           unzigzag(from_planes(runs->planes, runs->count, runs->width, run));
}

INLINE uint64_t value_of(const MaskRuns *runs, int64_t run) {
    return runs->values ? load(runs->values + run * runs->item_size, runs->item_size)
                        : (uint64_t)(run & 1);
}

static Problem paint(MaskRuns runs, uint8_t *out, int64_t size) {
    int64_t at = 0;
    memset(out, 0, size); /* Most of a mask is 0. */
    for (int64_t run = 0; run < runs.count; run++) {
        uint64_t length = length_of(&runs, run), value = value_of(&runs, run);
        if (length > (uint64_t)size || (int64_t)length * runs.item_size > size - at)
            return BAD_RUNS;
        if (value)
            fill(out + at, value, runs.item_size, length);
        at += length * runs.item_size;
    }
    return at == size ? NULL : BAD_RUNS;
}

KERNEL(paint_runs) {
    PyObject *array;
    Py_buffer sample, out;
    if (!PyArg_ParseTuple(arguments, "y*O", &sample, &array))
        return NULL;
    if (PyObject_GetBuffer(array, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT))
        return PyBuffer_Release(&sample), NULL;
    Problem problem = CUT_SHORT;
    MaskRuns runs;
    if (open_runs(&runs, &sample, &out)) {
        Py_BEGIN_ALLOW_THREADS
        problem = paint(runs, out.buf, out.len);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&sample), PyBuffer_Release(&out);
    return problem ? raise_problem(problem) : Py_NewRef(Py_None);
}

/* One axis of a crop: the mask's `side`, the window's `origin` and `length`, the output `size`. */
typedef struct {
    long long side, origin, length, size;
} Axis;

/* These bounds keep the products below within 64 bits. */
static bool is_axis(const Axis *axis) {
    const int64_t most = 2 * MAX_SAMPLE_BYTES;
    return 0 < axis->side && axis->side <= most && -most <= axis->origin && axis->origin <= most &&
           0 < axis->length && axis->length <= most && 0 < axis->size && axis->size <= 1 << 25;
}

/* Returns how many outputs of the nearest-neighbour resize come from mask indices below `index`. */
INLINE int64_t outputs_before(const Axis *axis, int64_t index) {
    int64_t within = Py_MIN(Py_MAX(index - axis->origin, 0), axis->length);
    return (2 * within * axis->size + axis->length - 1) / (2 * axis->length);
}

typedef struct {
    long long depth;
    Py_buffer planes;
    Axis rows, columns;
    int flipped;
} Crop;

static Problem crop(MaskRuns runs, const Crop *crop, uint8_t *out) {
    const Axis *rows = &crop->rows, *columns = &crop->columns;
    const uint8_t *planes = crop->planes.buf;
    int64_t at = 0, size, target = 0, targets = crop->planes.len / 8;
    if (__builtin_mul_overflow(rows->side, columns->side, &size) ||
        __builtin_mul_overflow(size, crop->depth, &size) || size < 0)
        return BAD_RUNS;
    for (int64_t run = 0; run < runs.count; run++) {
        uint64_t length = length_of(&runs, run), value = value_of(&runs, run);
        if (length > (uint64_t)(size - at))
            return BAD_RUNS;
        int64_t end = at + length;
        while (value && at < end) { /* A line of the mask at a time. */
            int64_t line = at / columns->side, x = at % columns->side;
            int64_t plane = line / rows->side, y = line % rows->side;
            int64_t count = Py_MIN(end - at, columns->side - x);
            at += count;
            while (target < targets && (int64_t)load(planes + 8 * target, 8) < plane)
                target++;
            if (target == targets || (int64_t)load(planes + 8 * target, 8) != plane)
                continue;
            int64_t top = outputs_before(rows, y), bottom = outputs_before(rows, y + 1);
            if (top == bottom)
                continue;
            int64_t left = outputs_before(columns, x), right = outputs_before(columns, x + count);
            int64_t first = crop->flipped ? columns->size - right : left;
            for (int64_t row = target * rows->size + top; top < bottom; top++, row++)
                fill(out + (row * columns->size + first) * runs.item_size, value, runs.item_size,
                     right - left);
        }
        at = end;
    }
    return at == size ? NULL : BAD_RUNS;
}

KERNEL(crop_runs) {
    PyObject *array;
    Py_buffer sample, out;
    Crop wanted;
    Axis *rows = &wanted.rows, *columns = &wanted.columns;
    if (!PyArg_ParseTuple(arguments, "y*Ly*(LLL)(LLL)pO", &sample, &wanted.depth, &wanted.planes,
                          &rows->side, &rows->origin, &rows->length, &columns->side,
                          &columns->origin, &columns->length, &wanted.flipped, &array))
        return NULL;
    Problem problem = CUT_SHORT;
    if (!PyObject_GetBuffer(array, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT)) {
        MaskRuns runs;
        rows->size = out.ndim > 1 ? out.shape[out.ndim - 2] : 0;
        columns->size = out.ndim > 1 ? out.shape[out.ndim - 1] : 0;
        if (!is_axis(rows) || !is_axis(columns) ||
            out.len / (rows->size * columns->size * out.itemsize) != wanted.planes.len / 8) {
            PyErr_Format(PyExc_ValueError, "the arguments do not fit together");
        } else if (open_runs(&runs, &sample, &out)) {
            Py_BEGIN_ALLOW_THREADS
            memset(out.buf, 0, out.len);
            problem = crop(runs, &wanted, out.buf);
            Py_END_ALLOW_THREADS
        }
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&sample), PyBuffer_Release(&wanted.planes);
    return problem ? raise_problem(problem) : Py_NewRef(Py_None);
}
