/* Parses a chunk's footer. Its tables are read in place, so that an open chunk takes little memory
 * however many rows it has. */
#include "kernels.h"

#define MAX_CHUNK_ROWS (1 << 16)
#define MAX_BLOCKS (1 << 26)
enum { TRAILER = 32, SPAN_BLOCKS = 32, MARK_RUNS = 32, GUARD_BYTES = 240 };

static const char BAD_FOOTER[] = "the footer fails its checksum";
static const char CHANGED[] = "the footer has changed since it was checked";
static const char BAD_TABLE[] = "a table in the footer is cut short, or holds an impossible number";

INLINE int64_t item(const Sequence *sequence, int64_t index) {
    return load(sequence->data + index * sequence->width, sequence->width);
}

/* Returns the checksum of one GUARD_BYTES stretch of the tables. */
static uint32_t guard_of(const Footer *self, int64_t stretch) {
    int64_t start = stretch * GUARD_BYTES;
    return checksum(self->tables + start, Py_MIN(GUARD_BYTES, self->tables_size - start));
}

/* Whether `count` items from `first` are unchanged since the footer was opened. They must lie
 * within the sequence. */
INLINE bool intact(const Footer *self, const Sequence *sequence, int64_t first, int64_t count) {
    if (!count)
        return true;
    int64_t start = sequence->data - self->tables + first * sequence->width;
    int64_t end = start + count * sequence->width;
    for (int64_t stretch = start / GUARD_BYTES; stretch * GUARD_BYTES < end; stretch++)
        if (guard_of(self, stretch) != self->guards[stretch])
            return false;
    return true;
}

INLINE void add_run(const Runs *runs, int64_t run, const int64_t before[3], int64_t after[3]) {
    int64_t count = item(&runs->counts, run), times = runs->sizes_are_per_run ? 1 : count;
    after[0] = before[0] + count;
    after[1] = before[1] + times * item(&runs->sizes[0], run);
    after[2] = runs->sizes[1].count ? before[2] + times * item(&runs->sizes[1], run) : 0;
}

/* Returns the first run at whose end running sum number `sum` exceeds `key`, and sets `sums` to the
 * sums before that run. Returns -1 if there is none, or if the table has changed. */
INLINE int64_t find_run(const Footer *self, const Runs *runs, int sum, int64_t key,
                        int64_t sums[3]) {
    int64_t count = runs->counts.count, low = 0, high = (count + MARK_RUNS - 1) / MARK_RUNS;
    if (!count)
        return -1;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(runs->marks[middle][sum] <= key ? &low : &high) = middle;
    }
    int64_t first = low * MARK_RUNS, after[3];
    memcpy(sums, runs->marks[low], sizeof after);
    for (int64_t run = first; run < count; run++) {
        add_run(runs, run, sums, after);
        if (after[sum] > key) {
            int64_t read = run + 1 - first;
            bool same = intact(self, &runs->counts, first, read) &&
                        intact(self, &runs->sizes[0], first, read) &&
                        intact(self, &runs->sizes[1], first, runs->sizes[1].count ? read : 0);
            return same ? run : -1;
        }
        memcpy(sums, after, sizeof after);
    }
    return -1;
}

/* Finds a sample's start and end in the decoded bytes. Here and in `find_shape`, `row` counts from
 * the start of the chunk and must be in range. */
Problem find_sample(const Footer *self, int64_t row, int64_t *start, int64_t *end) {
    if (self->stride) {
        *start = row * self->stride, *end = *start + self->stride;
        return NULL;
    }
    if (self->bounds.count) {
        *start = item(&self->bounds, row), *end = item(&self->bounds, row + 1);
        if (!intact(self, &self->bounds, row, 2))
            return CHANGED;
    } else {
        int64_t sums[3], run = find_run(self, &self->positions, 0, row, sums);
        if (run < 0)
            return CHANGED;
        int64_t size = item(&self->positions.sizes[0], run);
        *start = sums[1] + (row - sums[0]) * size, *end = *start + size;
    }
    return 0 <= *start && *start <= *end && *end <= self->size ? NULL : CHANGED;
}

Problem find_shape(const Footer *self, int64_t row, Shape *shape) {
    int64_t sums[3], run = find_run(self, &self->shapes, 0, row, sums);
    if (run < 0)
        return CHANGED;
    int64_t rank = item(&self->shapes.sizes[0], run), first = sums[1];
    if (rank < 0 || rank > MAX_RANK || first < 0 || first > self->axes.count - rank)
        return CHANGED;
    for (int axis = 0; axis < rank; axis++)
        shape->axes[axis] = item(&self->axes, first + axis);
    shape->rank = item(&self->present, run) ? rank : -1;
    bool same = intact(self, &self->present, run, 1) && intact(self, &self->axes, first, rank);
    return same ? NULL : CHANGED;
}

static bool runs_intact(const Footer *self, const Runs *runs, int64_t first, int64_t end) {
    return intact(self, &runs->counts, first, end - first) &&
           intact(self, &runs->sizes[0], first, end - first);
}

/* Finds the sizes of `count` consecutive samples. Each table is walked once, and then checked. */
Problem find_sizes(const Footer *self, int64_t row, int64_t count, int64_t *sizes) {
    if (self->stride || self->bounds.count) {
        for (int64_t at = row; at < row + count; at++)
            *sizes++ = self->stride ? (uint64_t)self->stride
                                    : (uint64_t)item(&self->bounds, at + 1) - item(&self->bounds, at);
        return self->stride || intact(self, &self->bounds, row, count + 1) ? NULL : CHANGED;
    }
    const Runs *runs = &self->positions;
    int64_t sums[3], first = find_run(self, runs, 0, row, sums), run = first, at = 0;
    for (; first >= 0 && at < count && run < runs->counts.count; run++) {
        int64_t size = item(&runs->sizes[0], run);
        sums[0] += item(&runs->counts, run) & UINT32_MAX;
        for (int64_t end = Py_MIN(sums[0] - row, count); at < end; at++)
            sizes[at] = size;
    }
    return at == count && runs_intact(self, runs, first, run) ? NULL : CHANGED;
}

/* As `find_sizes`, for as many as fit of these lines of `out`: element counts, ranks, then axes. */
Problem find_shapes(const Footer *self, int64_t row, int64_t count, int64_t *out, int64_t lines,
                    int64_t line_length) {
    const Runs *runs = &self->shapes;
    int64_t sums[3], first = find_run(self, runs, 0, row, sums), run = first, at = 0;
    int64_t first_axis = first < 0 ? -1 : sums[1], axis = first_axis;
    for (; axis >= 0 && at < count && run < runs->counts.count; run++) {
        int64_t rank = item(&runs->sizes[0], run), facts[2 + MAX_RANK];
        if (rank < 0 || rank > MAX_RANK || axis > self->axes.count - rank)
            return CHANGED;
        facts[0] = item(&self->present, run) != 0, facts[1] = facts[0] ? rank : -1;
        for (int line = 2; line < 2 + rank; line++)
            if (__builtin_mul_overflow(facts[0], facts[line] = item(&self->axes, axis++), facts) ||
                facts[0] > MAX_SAMPLE_BYTES)
                facts[0] = MAX_SAMPLE_BYTES;
        sums[0] += item(&runs->counts, run) & UINT32_MAX;
        for (int64_t end = Py_MIN(sums[0] - row, count); at < end; at++)
            for (int line = 0; line < lines; line++)
                out[line * line_length + at] = line < 2 + Py_MAX(facts[1], 0) ? facts[line] : 0;
    }
    bool same = at == count && runs_intact(self, runs, first, run) &&
                intact(self, &self->present, first, run - first) &&
                intact(self, &self->axes, first_axis, axis - first_axis);
    return same ? NULL : CHANGED;
}

static Problem find_direct_block(const Footer *self, int64_t position, Block *block) {
    int64_t low = 0, high = self->rows, start, end;
    while (low < high) {
        int64_t row = (low + high) / 2;
        Problem problem = find_sample(self, row, &start, &end);
        if (problem)
            return problem;
        if (start <= position && position < end) {
            *block = (Block){row, start, end - start, start, end - start, 0};
            return NULL;
        }
        position < start ? (high = row) : (low = row + 1);
    }
    return CHANGED;
}

/* Finds the block that holds the decoded byte at `position`. On success the block contains that
 * byte, and its number is a valid index into the checksums. */
Problem find_block(const Footer *self, int64_t position, Block *block) {
    if (self->direct)
        return find_direct_block(self, position, block);
    const Runs *runs = &self->block_runs;
    int64_t sums[3], run = find_run(self, runs, 1, position, sums);
    if (run < 0)
        return CHANGED;
    int64_t size = item(&runs->sizes[0], run), stored_size = item(&runs->sizes[1], run);
    if (size < 1 || size > MAX_BLOCK_BYTES || stored_size < 1 || stored_size > MAX_BLOCK_BYTES ||
        sums[1] < 0 || sums[1] > position)
        return CHANGED;
    int64_t step = (position - sums[1]) / size;
    *block = (Block){sums[0] + step, sums[1] + step * size,   size, sums[2] + step * stored_size,
                     stored_size,    item(&self->codecs, run)};
    bool exists = 0 <= block->number && block->number < self->blocks;
    return exists && intact(self, &self->codecs, run, 1) ? NULL : CHANGED;
}

PyObject *shape_object(const Footer *self, int64_t row) {
    Shape shape;
    Problem problem = find_shape(self, row, &shape);
    if (problem)
        return raise_problem(problem);
    if (shape.rank < 0)
        Py_RETURN_NONE;
    PyObject *tuple = PyTuple_New(shape.rank);
    for (int axis = 0; tuple && axis < shape.rank; axis++) {
        PyObject *size = PyLong_FromLongLong(shape.axes[axis]);
        if (!size || PyTuple_SetItem(tuple, axis, size))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* Parses the sequence at offset `*at`, and advances `*at`. Returns false unless it has `count`
 * items (-1 allows any number), each from `low` to `high` (a `low` of INT64_MIN skips that
 * check). */
static bool take(Footer *self, int64_t *at, Sequence *taken, int64_t count, int64_t low,
                 int64_t high) {
    if (self->tables_size - *at < 5)
        return false;
    const uint8_t *head = self->tables + *at;
    int width = *head;
    *taken = (Sequence){head + 5, load(head + 1, 4), width};
    *at += 5 + taken->count * width;
    if ((width != 1 && width != 2 && width != 4 && width != 8) || *at > self->tables_size ||
        (count >= 0 && taken->count != count))
        return false;
    for (int64_t index = 0; low > INT64_MIN && index < taken->count; index++)
        if (item(taken, index) < low || item(taken, index) > high)
            return false;
    return true;
}

/* Computes a table's totals and marks. Fails if its counts add up to more than `most`. */
static Problem add_up(Footer *self, Runs *runs, int64_t most) {
    size_t size = (runs->counts.count / MARK_RUNS + 1) * sizeof *runs->marks;
    if (!(runs->marks = PyMem_Malloc(size)))
        return NO_MEMORY;
    self->weight += size;
    for (int64_t run = 0; run < runs->counts.count; run++) {
        if (run % MARK_RUNS == 0)
            memcpy(runs->marks[run / MARK_RUNS], runs->totals, sizeof runs->totals);
        add_run(runs, run, runs->totals, runs->totals);
        if (runs->totals[0] > most)
            return "the footer lists too many samples or blocks";
    }
    return NULL;
}

static Problem parse_positions(Footer *self, int64_t *at) {
    Runs *runs = &self->positions;
    if (!take(self, at, &runs->counts, -1, 1, MAX_CHUNK_ROWS))
        return BAD_TABLE;
    if (runs->counts.count) {
        if (!take(self, at, &runs->sizes[0], runs->counts.count, 0, MAX_SAMPLE_BYTES))
            return BAD_TABLE;
        Problem problem = add_up(self, runs, MAX_CHUNK_ROWS);
        self->rows = runs->totals[0], self->size = runs->totals[1];
        self->stride = runs->counts.count == 1 && self->rows > 0 ? self->size / self->rows : 0;
        return problem;
    }
    Sequence bounds;
    if (!take(self, at, &bounds, -1, INT64_MIN, 0) || bounds.count < 2 ||
        bounds.count > MAX_CHUNK_ROWS + 1 || item(&bounds, 0))
        return BAD_TABLE;
    int falls = 0;
    for (int64_t row = 1; row < bounds.count; row++)
        falls |= (uint64_t)(item(&bounds, row) - item(&bounds, row - 1)) > MAX_SAMPLE_BYTES;
    self->bounds = bounds, self->rows = bounds.count - 1, self->size = item(&bounds, self->rows);
    return falls ? "the footer's byte positions do not rise from 0" : NULL;
}

static Problem parse_tables(Footer *self) {
    int64_t at = 0;
    Runs *shapes = &self->shapes, *blocks = &self->block_runs;
    Sequence *cuts = self->cuts;
    shapes->sizes_are_per_run = true;
    Problem problem = parse_positions(self, &at);
    if (problem)
        return problem;
    if (!take(self, &at, &shapes->counts, -1, 1, MAX_CHUNK_ROWS) ||
        !take(self, &at, &self->present, shapes->counts.count, 0, 1) ||
        !take(self, &at, &shapes->sizes[0], shapes->counts.count, 0, MAX_RANK) ||
        !take(self, &at, &self->axes, -1, 0, MAX_ROWS) ||
        !take(self, &at, &blocks->counts, -1, 1, MAX_BLOCKS) ||
        !take(self, &at, &blocks->sizes[0], blocks->counts.count, 1, MAX_BLOCK_BYTES) ||
        !take(self, &at, &blocks->sizes[1], blocks->counts.count, 1, MAX_BLOCK_BYTES) ||
        !take(self, &at, &self->codecs, blocks->counts.count, 0, 255) ||
        !take(self, &at, &cuts[0], -1, 0, Py_MAX(self->size - 1, 0)) ||
        !take(self, &at, &cuts[1], cuts[0].count, 0, MAX_ROWS) ||
        !take(self, &at, &cuts[2], cuts[0].count, INT64_MIN, 0) ||
        !take(self, &at, &cuts[3], cuts[0].count, INT64_MIN, 0))
        return BAD_TABLE;
    if ((problem = add_up(self, shapes, MAX_CHUNK_ROWS)) ||
        (problem = add_up(self, blocks, MAX_BLOCKS)))
        return problem;
    self->direct = !blocks->counts.count && self->size && (self->stride || self->bounds.count);
    self->blocks = self->direct ? self->rows : blocks->totals[0];
    bool agree = at == self->tables_size && shapes->totals[0] == self->rows &&
                 shapes->totals[1] == self->axes.count &&
                 (self->direct || blocks->totals[1] == self->size) &&
                 self->body_size == (self->direct ? self->size : blocks->totals[2]);
    return agree ? NULL : "the footer's tables do not add up";
}

/* Parses a footer that has `size` bytes before its trailer. */
static Problem parse_unverified(Footer *self, const uint8_t *data, int64_t size) {
    if (memcmp(data + size + 16, "CWCH\1\0\0\0", 8))
        return "the file is not a chunk of format 1";
    self->body_size = load(data + size, 8), self->tables_size = load(data + size + 8, 8);
    if (self->tables_size < 0 || self->tables_size > size)
        return BAD_TABLE;
    /* Block checksums need no guard: if one changes, its block just fails verification. */
    self->tables = data, self->checksums = data + self->tables_size;
    int64_t stretches = (self->tables_size + GUARD_BYTES - 1) / GUARD_BYTES;
    self->weight = stretches * sizeof *self->guards + (self->path ? self->tables_size : 0);
    if (!(self->guards = PyMem_Malloc(self->weight)))
        return NO_MEMORY;
    if (self->path)
        self->tables = memcpy(self->guards + stretches, data, self->tables_size);
    for (int64_t stretch = 0; stretch < stretches; stretch++)
        self->guards[stretch] = guard_of(self, stretch);
    Problem problem = parse_tables(self);
    int64_t spans = self->direct && self->stride ? self->blocks / SPAN_BLOCKS : 0;
    if (!problem && size - self->tables_size != 8 * (self->blocks + spans))
        return "the footer has the wrong number of checksums";
    return problem;
}

/* The checksum is taken last, so that it covers a change to a mapped file during the parse. */
static Problem parse(Footer *self, uint64_t expected) {
    const uint8_t *data = self->buffer.buf;
    int64_t size = self->buffer.len - TRAILER;
    if (size < 0 || load(data + size + 24, 8) != expected)
        return BAD_FOOTER;
    Problem problem = parse_unverified(self, data, size);
    self->digest = expected, self->digest_offset = (uint64_t)self->body_size + size + 24;
    return checksum(data, size + 24) == expected ? problem : BAD_FOOTER;
}

static PyObject *footer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    unsigned long long expected;
    PyObject *path = NULL;
    Footer *self = (Footer *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->shape = Py_NewRef(Py_None);
    if (PyArg_ParseTuple(arguments, "y*K|S", &self->buffer, &expected, &path)) {
        self->path = path && PyBytes_GET_SIZE(path) ? Py_NewRef(path) : NULL;
        Problem problem = parse(self, expected);
        if (self->path)
            PyBuffer_Release(&self->buffer), self->checksums = NULL;
        if (problem || PyErr_Occurred())
            raise_problem(problem);
        else if (self->shapes.counts.count == 1)
            Py_SETREF(self->shape, shape_object(self, 0));
    }
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void footer_free(Footer *self) {
    void *owned[] = {self->guards, self->positions.marks, self->shapes.marks,
                     self->block_runs.marks};
    for (size_t index = 0; index < Py_ARRAY_LENGTH(owned); index++)
        PyMem_Free(owned[index]);
    PyBuffer_Release(&self->buffer);
    Py_XDECREF(self->shape), Py_XDECREF(self->path);
    Py_TYPE(self)->tp_free(self);
}

static int64_t first_cut_from(const Footer *self, int64_t offset) {
    int64_t low = 0, high = self->cuts[0].count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        item(&self->cuts[0], middle) < offset ? (low = middle + 1) : (high = middle);
    }
    return low;
}

static PyObject *footer_cuts(Footer *self, PyObject *argument) {
    int64_t row = PyLong_AsLongLong(argument), start, end;
    if (row < 0 || row >= self->rows)
        return raise_problem("the chunk has no such row");
    Problem problem = find_sample(self, row, &start, &end);
    if (problem)
        return raise_problem(problem);
    int64_t first = first_cut_from(self, start),
            count = Py_MAX(first_cut_from(self, end) - first, 0);
    int64_t before = first > 0, after = first + count < self->cuts[0].count;
    /* Check the neighbouring cuts too: a changed one could have misled the search. */
    bool same = intact(self, &self->cuts[0], first - before, before + count + after);
    PyObject *found = PyBytes_FromStringAndSize(NULL, 4 * 8 * count);
    for (int column = 0; found && column < 4; column++) {
        for (int64_t cut = 0; cut < count; cut++) {
            int64_t value = item(&self->cuts[column], first + cut) - (column ? 0 : start);
            memcpy(PyBytes_AS_STRING(found) + 8 * (column * count + cut), &value, 8);
        }
        if (!same || !intact(self, &self->cuts[column], first, count))
            Py_SETREF(found, raise_problem(CHANGED));
    }
    return found;
}

#define MEMBER(name, type) {#name, type, offsetof(Footer, name), READONLY}
static PyMemberDef members[] = {
    MEMBER(rows, T_LONGLONG),   MEMBER(size, T_LONGLONG),   MEMBER(body_size, T_LONGLONG),
    MEMBER(blocks, T_LONGLONG), MEMBER(stride, T_LONGLONG), MEMBER(weight, T_LONGLONG),
    MEMBER(direct, T_BOOL),     MEMBER(shape, T_OBJECT),    {NULL},
};
static PyMethodDef methods[] = {{"cuts", (PyCFunction)footer_cuts, METH_O}, {NULL}};

PyTypeObject FooterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_compiled.Footer",
    .tp_basicsize = sizeof(Footer),
    .tp_new = footer_new,
    .tp_dealloc = (destructor)footer_free,
    .tp_members = members,
    .tp_methods = methods,
};
