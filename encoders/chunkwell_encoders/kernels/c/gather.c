/* Finds and reads a batch's samples, in any number of chunks. */
#include "kernels.h"

enum { READS_AT_ONCE = 512 };

static const char NO_CHUNK[] = "a row has no chunk";

/* Returns the mean number of chunks per row, from which `chunk_of` guesses a row's chunk. */
static double chunks_a_row(PyObject *chunks) {
    Py_ssize_t last = PyList_GET_SIZE(chunks) - 1;
    Chunk *chunk = last > 0 ? (Chunk *)PyList_GET_ITEM(chunks, last) : NULL;
    return chunk && Py_IS_TYPE(chunk, &ChunkType) && chunk->start > 0 ? (double)last / chunk->start
                                                                      : 0;
}

/* Returns the chunk that holds a row, or NULL. `chunks` is sorted by first row. */
INLINE Chunk *chunk_of(PyObject *chunks, double density, int64_t row) {
    Py_ssize_t low = 0, high = PyList_GET_SIZE(chunks);
    Chunk **items = (Chunk **)((PyListObject *)chunks)->ob_item;
    /* Chunks are mostly of equal length, so try a guess and its neighbour before bisecting. */
    Py_ssize_t place = Py_MIN(Py_MAX(row, 0) * density, high - 1.0);
    for (int tries = 0; low < high && Py_IS_TYPE(items[place], &ChunkType); tries++) {
        if (row < items[place]->start)
            high = place--;
        else if (row >= items[place]->end)
            low = ++place;
        else
            return items[place];
        place = tries ? (low + high) / 2 : place;
    }
    return NULL;
}

/* Returns how many of the `count` rows, starting at `index`, are consecutive and below `end`. The
 * row at `index` must be below `end`, and not negative. */
INLINE Py_ssize_t consecutive(const void *rows, Py_ssize_t index, Py_ssize_t count, int64_t end) {
    const uint8_t *at = (const uint8_t *)rows + 8 * index;
    int64_t first = load(at, 8);
    Py_ssize_t length = 1, most = Py_MIN(count - index, end - first);
    while (length < most && (int64_t)load(at + 8 * length, 8) == first + length)
        length++;
    return length;
}

KERNEL(find_chunk) {
    if (PyTuple_GET_SIZE(arguments) != 2 || !PyList_Check(PyTuple_GET_ITEM(arguments, 0)))
        return PyErr_Format(PyExc_TypeError, "find_chunk() takes a list and a row");
    int64_t row = PyLong_AsLongLong(PyTuple_GET_ITEM(arguments, 1));
    if (row == -1 && PyErr_Occurred())
        return NULL;
    PyObject *chunks = PyTuple_GET_ITEM(arguments, 0);
    Chunk *chunk = chunk_of(chunks, chunks_a_row(chunks), row);
    return Py_NewRef(chunk ? (PyObject *)chunk : Py_None);
}

KERNEL(locate) {
    static uint64_t calls;
    PyObject *chunks, *found = NULL;
    Py_buffer rows, owners;
    if (!PyArg_ParseTuple(arguments, "O!y*w*", &PyList_Type, &chunks, &rows, &owners))
        return NULL;
    Py_ssize_t count = Py_MIN(rows.len / 8, owners.len / 4), missing = 0;
    /* Nothing in the loop runs Python code, so no other thread can change the list, or a chunk's
     * `last_locate` and `place`. */
    PyObject *used = PyList_New(0);
    uint64_t call = ++calls;
    double density = chunks_a_row(chunks);
    for (Py_ssize_t index = 0; used && index < count;) {
        int64_t row = load((uint8_t *)rows.buf + 8 * index, 8);
        Chunk *chunk = chunk_of(chunks, density, row);
        if (chunk && chunk->last_locate != call) {
            chunk->last_locate = call, chunk->place = PyList_GET_SIZE(used);
            if (PyList_Append(used, (PyObject *)chunk))
                Py_CLEAR(used);
        }
        /* A run of consecutive rows in one chunk needs only one lookup. */
        int32_t owner = chunk ? chunk->place : -1;
        Py_ssize_t length = chunk ? consecutive(rows.buf, index, count, chunk->end) : 1;
        missing += !chunk;
        for (uint8_t *out = owners.buf; length--; index++)
            memcpy(out + 4 * index, &owner, 4);
    }
    if (used)
        found = Py_BuildValue("Nn", PyList_AsTuple(used), missing);
    Py_XDECREF(used);
    PyBuffer_Release(&rows), PyBuffer_Release(&owners);
    return found;
}

/* The arguments common to the kernels below. `extra` is the spans, which may be None, or the
 * output. `flag` is the last argument of `gather` or `gather_into`. */
typedef struct {
    PyObject *chunks;
    Py_buffer owners, rows, extra;
    Py_ssize_t count;
    int flag;
} Samples;

/* Releases the arguments. Returns `result`, or drops it and raises if there is a `problem`. */
static PyObject *finish(Samples *samples, PyObject *result, Problem problem) {
    PyBuffer_Release(&samples->owners), PyBuffer_Release(&samples->rows);
    PyBuffer_Release(&samples->extra);
    if (!problem)
        return result;
    Py_XDECREF(result);
    return raise_problem(problem);
}

/* Parses and checks the arguments. Unless `extra_size` is 0, the extra buffer must have that many
 * bytes per sample. */
static bool start(Samples *samples, PyObject *arguments, const char *format, int extra_size) {
    *samples = (Samples){NULL};
    if (!PyArg_ParseTuple(arguments, format, &PyTuple_Type, &samples->chunks, &samples->owners,
                          &samples->rows, &samples->extra, &samples->flag))
        return false;
    samples->count = samples->rows.len / 8;
    bool fits =
        samples->owners.len == 4 * samples->count &&
        (!samples->extra.buf || !extra_size || samples->extra.len == extra_size * samples->count);
    for (Py_ssize_t place = 0; place < PyTuple_GET_SIZE(samples->chunks); place++)
        fits &= Py_IS_TYPE(PyTuple_GET_ITEM(samples->chunks, place), &ChunkType);
    if (!fits)
        finish(samples, PyErr_Format(PyExc_ValueError, "the arguments do not fit together"), NULL);
    return fits;
}

INLINE int64_t owner_of(const Samples *samples, Py_ssize_t index) {
    return load((uint8_t *)samples->owners.buf + 4 * index, 4);
}

INLINE Problem prepare(const Samples *samples, Py_ssize_t index, const uint8_t *spans, Read *read) {
    int64_t owner = owner_of(samples, index), span[2];
    if (owner >= PyTuple_GET_SIZE(samples->chunks))
        return NO_CHUNK;
    if (spans)
        memcpy(span, spans + sizeof span * index, sizeof span);
    return prepare_read((Chunk *)PyTuple_GET_ITEM(samples->chunks, owner),
                        load((uint8_t *)samples->rows.buf + 8 * index, 8), spans ? span : NULL,
                        read);
}

/* Returns how many samples from `index` on are consecutive rows of one chunk, which ends at row
 * `end`. */
static Py_ssize_t run_length(const Samples *samples, Py_ssize_t index, int64_t end) {
    Py_ssize_t most = consecutive(samples->rows.buf, index, samples->count, end), length = 1;
    while (length < most && owner_of(samples, index + length) == owner_of(samples, index))
        length++;
    return length;
}

/* Extends the read of the sample at `index` over the rest of its run, and moves `index` there. */
static Problem read_whole_run(const Samples *samples, Py_ssize_t *index, Read *read) {
    Read last = *read;
    Py_ssize_t more = run_length(samples, *index, read->chunk->end) - 1;
    Problem problem = more ? prepare(samples, *index += more, NULL, &last) : NULL;
    read->end = last.end;
    return problem || read->end >= read->start ? problem : "a run of samples ends before it starts";
}

KERNEL(measure) {
    Samples samples;
    if (!start(&samples, arguments, "O!y*y*w*", 0))
        return NULL;
    int64_t *out = samples.extra.buf, count = samples.count;
    int64_t lines = samples.extra.len / 8 / Py_MAX(count, 1);
    if (count && (lines < 2 || (uintptr_t)out % 8))
        return finish(&samples, PyErr_Format(PyExc_ValueError, "the output does not fit"), NULL);
    Problem problem = NULL;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t index = 0, length; index < count; index += length) {
        Read read;
        if ((problem = prepare(&samples, index, NULL, &read)))
            break;
        const Footer *footer = read.chunk->footer;
        length = run_length(&samples, index, read.chunk->end), out[index] = read.end - read.start;
        if ((length > 1 && (problem = find_sizes(footer, read.row, length, out + index))) ||
            (problem = find_shapes(footer, read.row, length, out + count + index, lines - 1, count)))
            break;
    }
    Py_END_ALLOW_THREADS
    return finish(&samples, Py_NewRef(Py_None), problem);
}

KERNEL(shapes) {
    Samples samples;
    if (!start(&samples, arguments, "O!y*y*", 0))
        return NULL;
    Problem problem = NULL;
    PyObject *found = PyList_New(samples.count);
    for (Py_ssize_t index = 0; found && index < samples.count; index++) {
        Read read;
        if ((problem = prepare(&samples, index, NULL, &read)))
            break;
        PyObject *shape = shape_object(read.chunk->footer, read.row);
        if (!shape || PyList_SetItem(found, index, shape))
            Py_CLEAR(found);
    }
    return finish(&samples, found, problem);
}

/* Fills `ranges` with an owner, a start and an end for each run of adjacent blocks. */
static Problem list_ranges(const Samples *samples, int64_t (*ranges)[3], Py_ssize_t *count) {
    for (Py_ssize_t index = 0; index < samples->count; index++) {
        Read read;
        Problem problem = prepare(samples, index, samples->extra.buf, &read);
        if (problem || (!samples->extra.buf && (problem = read_whole_run(samples, &index, &read))))
            return problem;
        int64_t owner = owner_of(samples, index), *open = ranges[*count ? *count - 1 : 0];
        if (read.start == read.end)
            continue;
        Block first, last;
        if ((problem = find_block(read.chunk->footer, read.start, &first)) ||
            (problem = find_block(read.chunk->footer, read.end - 1, &last)))
            return problem;
        int64_t end = last.stored_start + last.stored_size;
        if (*count && open[0] == owner && open[1] <= first.stored_start &&
            first.stored_start <= open[2])
            open[2] = Py_MAX(open[2], end);
        else
            memcpy(ranges[(*count)++], (int64_t[]){owner, first.stored_start, end}, sizeof *ranges);
    }
    return NULL;
}

KERNEL(stored_ranges) {
    Samples samples;
    if (!start(&samples, arguments, "O!y*y*z*", 16))
        return NULL;
    Py_ssize_t count = 0;
    Problem problem = NO_MEMORY;
    int64_t (*ranges)[3] = malloc((samples.count + 1) * sizeof *ranges);
    Py_BEGIN_ALLOW_THREADS
    if (ranges)
        problem = list_ranges(&samples, ranges, &count);
    Py_END_ALLOW_THREADS
    PyObject *found =
        problem ? NULL : PyBytes_FromStringAndSize((char *)ranges, count * sizeof *ranges);
    free(ranges);
    return finish(&samples, found, problem);
}

KERNEL(gather) {
    Samples samples;
    if (!start(&samples, arguments, "O!y*y*z*p", 16))
        return NULL;
    Read *reads = PyMem_Calloc(samples.count, sizeof(Read));
    Problem problem = reads ? NULL : NO_MEMORY;
    PyObject *found = PyList_New(samples.count);
    for (Py_ssize_t index = 0; found && !problem && index < samples.count; index++) {
        if ((problem = prepare(&samples, index, samples.extra.buf, &reads[index])))
            break;
        PyObject *sample = new_sample(&reads[index], samples.flag);
        if (!sample || PyList_SetItem(found, index, sample))
            Py_CLEAR(found);
    }
    if (found && !problem) {
        Py_BEGIN_ALLOW_THREADS
        problem = run_reads(reads, samples.count);
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(reads);
    return finish(&samples, found, problem);
}

/* Copies the samples side by side into the output, which they must fill. Unless `size` is negative,
 * each must have that many bytes. */
static Problem fill(const Samples *samples, int64_t size) {
    static const char WRONG_SIZE[] = "a sample is not of its column's size";
    Read reads[READS_AT_ONCE];
    Py_ssize_t count = 0, done = 0;
    for (Py_ssize_t index = 0; index < samples->count; index++) {
        Read *read = &reads[count], *before = read - (count > 0);
        Problem problem = prepare(samples, index, NULL, read);
        if (problem || (size >= 0 && read->end - read->start != size))
            return problem ? problem : WRONG_SIZE;
        /* Adjacent samples may share blocks, so they are merged into one read. That needs their
         * output to be adjacent too, so no sample may be left out of `reads`. */
        const Footer *footer = read->chunk->footer;
        bool joins = count && before->chunk == read->chunk && before->end == read->start;
        if ((joins &= !footer->direct) && (footer->stride || size < 0) &&
            (problem = read_whole_run(samples, &index, read)))
            return problem;
        if (read->end - read->start > samples->extra.len - done)
            return WRONG_SIZE;
        read->out = (uint8_t *)samples->extra.buf + done, done += read->end - read->start;
        if (joins)
            before->row = -1, before->end = read->end;
        else if (++count == READS_AT_ONCE && (problem = run_reads(reads, count)))
            return problem;
        count %= READS_AT_ONCE;
    }
    return done == samples->extra.len ? run_reads(reads, count) : WRONG_SIZE;
}

KERNEL(gather_into) {
    Samples samples;
    if (!start(&samples, arguments, "O!y*y*w*|p", 0))
        return NULL;
    Problem problem;
    Py_BEGIN_ALLOW_THREADS
    problem = fill(&samples, samples.flag ? -1 : samples.extra.len / Py_MAX(samples.count, 1));
    Py_END_ALLOW_THREADS
    return finish(&samples, Py_NewRef(Py_None), problem);
}
