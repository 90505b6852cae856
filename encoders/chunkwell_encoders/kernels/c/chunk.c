/* Reads a chunk's bytes. No byte is returned before its block has passed its checksum. */
#include "kernels.h"
#include <fcntl.h>
#include <unistd.h>

enum { LINE = 64, MOST_AHEAD_BYTES = 16 << 10, WITHOUT_GIL_FROM_BYTES = 16 << 10 };

static const char BAD_BLOCK[] = "a block fails its checksum";
static const char CUT_SHORT[] = "the file is cut short";

/* Returns a pointer to a range of the file, or NULL if that range was not fetched. */
INLINE const uint8_t *stored_bytes(const Chunk *self, int64_t start, int64_t size) {
    Py_ssize_t low = 0, high = self->range_count;
    if (!high)
        return NULL;
    while (high - low > 1) {
        Py_ssize_t middle = (low + high) / 2;
        self->ranges[middle].offset <= start ? (low = middle) : (high = middle);
    }
    const Range *range = &self->ranges[low];
    if (start < range->offset || start - range->offset > range->buffer.len - size)
        return NULL;
    return (const uint8_t *)range->buffer.buf + (start - range->offset);
}

/* Returns at least `size` bytes of the scratch, or NULL. Its content is lost if it has to grow. */
static uint8_t *reserve(Scratch *scratch, int64_t size) {
    if (size > scratch->capacity) {
        PyMem_RawFree(scratch->memory);
        scratch->memory = PyMem_RawMalloc(size), scratch->capacity = scratch->memory ? size : 0;
    }
    return scratch->memory;
}

void release_reader(BlockReader *reader) {
    PyMem_RawFree(reader->decoded.memory), PyMem_RawFree(reader->compressed.memory);
    if (reader->opened)
        close(reader->descriptor);
}

static bool read_file(const BlockReader *reader, int64_t offset, void *out, int64_t size) {
    return pread(reader->descriptor, out, size, offset) == size;
}

/* Does as `copy_verified`, from the file at the footer's `path`. That may have been replaced since
 * the footer was read, so it must still end in the footer's checksum. */
static Problem read_verified(Chunk *self, const Block *block, uint8_t *out, BlockReader *reader) {
    const Footer *footer = self->footer;
    uint64_t expected;
    if (reader->opened != footer) {
        if (reader->opened)
            close(reader->descriptor);
        reader->descriptor = open(PyBytes_AS_STRING(footer->path), O_RDONLY | O_CLOEXEC);
        reader->opened = reader->descriptor < 0 ? NULL : footer;
        if (!read_file(reader, footer->digest_offset, &expected, 8) || expected != footer->digest)
            return "the file is gone, or is another";
    }
    __atomic_fetch_add(&self->file_reads, 1, __ATOMIC_RELAXED);
    int64_t listed_at = footer->body_size + footer->tables_size + 8 * block->number;
    if (!read_file(reader, listed_at, &expected, 8) ||
        !read_file(reader, block->stored_start, out, block->stored_size))
        return CUT_SHORT;
    return checksum(out, block->stored_size) == expected ? NULL : BAD_BLOCK;
}

/* A memcpy that prefetches a cache line of `later`, unless that is 0, for each that it copies. The
 * memory bus would otherwise be idle during each checksum, and slow to start on each sample. */
INLINE void copy_ahead(uint8_t *out, const uint8_t *bytes, int64_t size, uintptr_t later) {
    int64_t at = 0;
    for (; later && size <= MOST_AHEAD_BYTES && at < size - LINE; at += LINE) {
        __builtin_prefetch((const void *)(later + at));
        memcpy(out + at, bytes + at, LINE);
    }
    __builtin_prefetch((const void *)(later + at));
    memcpy(out + at, bytes + at, size - at);
}

/* Copies a block's stored bytes to `out`, and verifies that copy, which cannot change as a mapped
 * file can. */
INLINE Problem copy_verified(Chunk *self, const Block *block, uint8_t *out, BlockReader *reader) {
    if (self->footer->path)
        return read_verified(self, block, out, reader);
    const uint8_t *stored = stored_bytes(self, block->stored_start, block->stored_size);
    if (!stored)
        return CUT_SHORT;
    copy_ahead(out, stored, block->stored_size, (uintptr_t)reader->later);
    uint64_t expected = load(self->footer->checksums + 8 * block->number, 8);
    return checksum(out, block->stored_size) == expected ? NULL : BAD_BLOCK;
}

/* Verifies a block, and decodes it into `out`. */
static Problem decode_block(Chunk *self, const Block *block, uint8_t *out, BlockReader *reader) {
    if (!block->codec)
        return block->size == block->stored_size ? copy_verified(self, block, out, reader)
                                                 : "a block is not of its recorded size";
    uint8_t *stored = reserve(&reader->compressed, block->stored_size);
    Problem problem = stored ? copy_verified(self, block, stored, reader) : NO_MEMORY;
    return problem ? problem
                   : decompress(block->codec, stored, block->stored_size, out, block->size);
}

static Problem open_shared(BlockReader *reader, Chunk *chunk, const Block *block) {
    uint8_t *decoded = reserve(&reader->decoded, block->size);
    reader->chunk = chunk, reader->block = *block;
    __atomic_fetch_add(&chunk->shared_reads, 1, __ATOMIC_RELAXED);
    return decoded ? decode_block(chunk, block, decoded, reader) : NO_MEMORY;
}

Problem read_blocks(const Read *read, BlockReader *reader) {
    for (int64_t at = read->start, size; at < read->end; at += size) {
        uint8_t *out = read->out + (at - read->start);
        const Block *open = &reader->block;
        if (reader->chunk != read->chunk || at < open->start || at >= open->start + open->size) {
            Block block;
            Problem problem = find_block(read->chunk->footer, at, &block);
            if (!problem && at == block.start && (size = block.size) <= read->end - at) {
                if (!(problem = decode_block(read->chunk, &block, out, reader)))
                    continue;
            }
            if (problem || (problem = open_shared(reader, read->chunk, &block)))
                return problem;
        }
        size = Py_MIN(read->end, open->start + open->size) - at;
        memcpy(out, reader->decoded.memory + (at - open->start), size);
    }
    return NULL;
}

/* Starts to fetch a later read's checksum or decoded bytes. Returns its sample if that is direct and
 * in memory, for `copy_ahead`. */
INLINE const uint8_t *look_ahead(const Read *read) {
    const Chunk *chunk = read->chunk;
    if (chunk->decoded.obj) {
        __builtin_prefetch((const uint8_t *)chunk->decoded.buf + read->start);
    } else if (chunk->range_count && chunk->footer->direct && read->row >= 0) {
        __builtin_prefetch(chunk->footer->checksums + 8 * read->row);
        return stored_bytes(chunk, read->start, 1);
    }
    return NULL;
}

Problem run_reads(const Read *reads, Py_ssize_t count) {
    BlockReader reader = {NULL};
    Problem problem = NULL;
    for (const Read *read = reads, *end = reads + count; read < end && !problem; read++) {
        Chunk *chunk = read->chunk;
        int64_t size = read->end - read->start;
        int ahead = size < 1024 ? 8 : 2;
        reader.later = end - read > ahead ? look_ahead(read + ahead) : NULL;
        if (!size)
            continue;
        if (chunk->decoded.obj) {
            memcpy(read->out, (const uint8_t *)chunk->decoded.buf + read->start, size);
        } else if (chunk->footer->direct && read->row >= 0) {
            Block own = {read->row, read->start, size, read->start, size, 0};
            problem = copy_verified(chunk, &own, read->out, &reader);
        } else {
            problem = read_blocks(read, &reader);
        }
    }
    release_reader(&reader);
    return problem;
}

PyObject *new_sample(Read *read, bool writable) {
    const Footer *footer = read->chunk->footer;
    Py_ssize_t size = read->end - read->start;
    if (footer->shape == Py_None && read->row >= 0 && !size) {
        Shape shape;
        Problem problem = find_shape(footer, read->row, &shape);
        if (problem || shape.rank < 0)
            return problem ? raise_problem(problem) : Py_NewRef(Py_None);
    }
    PyObject *sample =
        (writable ? PyByteArray_FromStringAndSize : PyBytes_FromStringAndSize)(NULL, size);
    if (sample)
        read->out =
            (uint8_t *)(writable ? PyByteArray_AS_STRING(sample) : PyBytes_AS_STRING(sample));
    return sample;
}

static PyObject *read_one(Read *read, bool writable) {
    PyObject *sample = new_sample(read, writable);
    if (!sample)
        return NULL;
    /* Reacquiring the GIL can cost far more than reading a small sample. */
    PyThreadState *saved =
        read->end - read->start < WITHOUT_GIL_FROM_BYTES ? NULL : PyEval_SaveThread();
    Problem problem = run_reads(read, 1);
    if (saved)
        PyEval_RestoreThread(saved);
    if (problem)
        Py_SETREF(sample, raise_problem(problem));
    return sample;
}

static PyObject *chunk_sample(Chunk *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2 && count != 4)
        return PyErr_Format(PyExc_TypeError, "sample() takes a row, a bool and perhaps a span");
    Read read;
    int64_t span[2];
    for (int edge = 0; edge < count - 2; edge++)
        span[edge] = PyLong_AsLongLong(arguments[2 + edge]);
    Problem problem =
        prepare_read(self, PyLong_AsLongLong(arguments[0]), count == 4 ? span : NULL, &read);
    return problem ? raise_problem(problem) : read_one(&read, arguments[1] == Py_True);
}

static PyObject *chunk_shape(Chunk *self, PyObject *argument) {
    int64_t row = PyLong_AsLongLong(argument);
    if (row < self->start || row >= self->end)
        return raise_problem("the chunk has no such row");
    return shape_object(self->footer, row - self->start);
}

static PyObject *chunk_read(Chunk *self, PyObject *arguments) {
    long long start, end;
    if (!PyArg_ParseTuple(arguments, "LL", &start, &end))
        return NULL;
    if (start < 0 || start > end || end > self->footer->size)
        return raise_problem("the chunk has no such bytes");
    return read_one(&(Read){self, -1, start, end}, false);
}

static void chunk_free(Chunk *self) {
    while (self->range_count)
        PyBuffer_Release(&self->ranges[--self->range_count].buffer);
    PyMem_Free(self->ranges);
    PyBuffer_Release(&self->decoded);
    Py_XDECREF(self->footer);
    Py_XDECREF(self->file);
    Py_TYPE(self)->tp_free(self);
}

static bool hold_buffers(Chunk *self, PyObject *ranges, PyObject *decoded) {
    if (!(self->ranges = PyMem_Calloc(PyTuple_GET_SIZE(ranges), sizeof(Range))))
        return PyErr_NoMemory();
    for (; self->range_count < PyTuple_GET_SIZE(ranges); self->range_count++) {
        Range *range = &self->ranges[self->range_count];
        long long offset;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(ranges, self->range_count), "Ly*", &offset,
                              &range->buffer))
            return false;
        range->offset = offset < 0 ? INT64_MAX : offset;
    }
    if (decoded == Py_None)
        return true;
    if (PyObject_GetBuffer(decoded, &self->decoded, PyBUF_SIMPLE))
        return false;
    return self->decoded.len == self->footer->size || raise_problem("the chunk has another size");
}

static PyObject *chunk_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *footer, *file, *ranges, *decoded = Py_None;
    long long start;
    if (!PyArg_ParseTuple(arguments, "O!LOO!|O", &FooterType, &footer, &start, &file, &PyTuple_Type,
                          &ranges, &decoded))
        return NULL;
    Chunk *self = (Chunk *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->footer = (Footer *)Py_NewRef(footer), self->file = Py_NewRef(file);
    self->start = start, self->end = start + self->footer->rows;
    if (!hold_buffers(self, ranges, decoded))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyMemberDef members[] = {
    {"footer", T_OBJECT, offsetof(Chunk, footer), READONLY},
    {"file", T_OBJECT, offsetof(Chunk, file), READONLY},
    {"decoded", T_OBJECT, offsetof(Chunk, decoded.obj), READONLY},
    {"start", T_LONGLONG, offsetof(Chunk, start), READONLY},
    {"end", T_LONGLONG, offsetof(Chunk, end), READONLY},
    {"shared_reads", T_LONGLONG, offsetof(Chunk, shared_reads), 0},
    {"file_reads", T_LONGLONG, offsetof(Chunk, file_reads), 0},
    {NULL},
};
static PyMethodDef methods[] = {
    {"sample", (PyCFunction)(void (*)(void))chunk_sample, METH_FASTCALL},
    {"shape", (PyCFunction)chunk_shape, METH_O},
    {"read", (PyCFunction)chunk_read, METH_VARARGS},
    {NULL},
};

PyTypeObject ChunkType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_compiled.Chunk",
    .tp_basicsize = sizeof(Chunk),
    .tp_new = chunk_new,
    .tp_dealloc = (destructor)chunk_free,
    .tp_members = members,
    .tp_methods = methods,
};
