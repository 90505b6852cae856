/* Assembles a region from boxes of its tiles. */
#include "kernels.h"

static const char BAD_TILE[] = "a tile is not of its recorded shape";

/* One axis of a box: the tile's size, the slice to take, and where that starts in the output. */
typedef struct {
    int64_t size, start, step, count, target;
} Side;

typedef struct {
    int rank, item_size;
    Side sides[MAX_RANK];
    int64_t strides[MAX_RANK], out_strides[MAX_RANK];
    /* A box is copied in lines of adjacent bytes: one for each index on its `outer_rank` axes. */
    int outer_rank;
    int64_t line;
    Chunk *chunk;
    BlockReader reader;
} Box;

INLINE Problem copy_bytes(Box *box, int64_t start, int64_t size, uint8_t *out) {
    const BlockReader *reader = &box->reader;
    int64_t within = start - reader->block.start;
    if (box->chunk->decoded.obj)
        memcpy(out, (const uint8_t *)box->chunk->decoded.buf + start, size);
    else if (reader->chunk == box->chunk && 0 <= within && size <= reader->block.size - within)
        memcpy(out, reader->decoded.memory + within, size);
    else
        return read_blocks(&(Read){box->chunk, -1, start, start + size, out}, &box->reader);
    return NULL;
}

/* Copies a box, recursing from `axis` inwards. `at` is an offset in the chunk's decoded bytes. */
static Problem copy_box(Box *box, int axis, int64_t at, uint8_t *out) {
    int64_t step = box->sides[axis].step * box->strides[axis], out_step = box->out_strides[axis];
    Problem problem = NULL;
    for (int64_t left = box->sides[axis].count; left-- && !problem; at += step, out += out_step)
        problem = axis + 1 < box->outer_rank ? copy_box(box, axis + 1, at, out)
                                             : copy_bytes(box, at, box->line, out);
    return problem;
}

/* Whether one axis of a box lies within both its tile and the output. */
static bool fits(const Side *side, int64_t out_size) {
    int64_t reach;
    return 0 <= side->count && 0 <= side->target && side->target <= out_size - side->count &&
           (!side->count ||
            (0 <= side->start && 0 < side->step &&
             !__builtin_mul_overflow(side->count - 1, side->step, &reach) &&
             reach < side->size - side->start));
}

static Problem read_box(Box *box, Chunk *chunk, int64_t row, const Py_buffer *out) {
    Read whole;
    Shape shape;
    Problem problem = prepare_read(box->chunk = chunk, row, NULL, &whole);
    if (problem || (problem = find_shape(chunk->footer, whole.row, &shape)))
        return problem;
    int64_t size = box->item_size;
    bool is_empty = false;
    for (int axis = box->rank; axis--;) {
        box->strides[axis] = size, box->out_strides[axis] = out->strides[axis];
        if (shape.rank != box->rank || shape.axes[axis] != box->sides[axis].size ||
            !fits(&box->sides[axis], out->shape[axis]) ||
            __builtin_mul_overflow(size, shape.axes[axis], &size))
            return BAD_TILE;
        is_empty |= !box->sides[axis].count;
    }
    if (size != whole.end - whole.start)
        return BAD_TILE;
    if (is_empty)
        return NULL;
    int64_t at = whole.start;
    uint8_t *target = out->buf;
    for (int axis = 0; axis < box->rank; axis++) {
        at += box->sides[axis].start * box->strides[axis];
        target += box->sides[axis].target * box->out_strides[axis];
    }
    const Side *last = &box->sides[box->rank - 1];
    box->outer_rank = box->rank - (last->step == 1);
    box->line = box->item_size * (last->step == 1 ? last->count : 1);
    return box->outer_rank ? copy_box(box, 0, at, target) : copy_bytes(box, at, box->line, target);
}

static Problem read_boxes(PyObject *chunks, const uint8_t *owners, const uint8_t *rows,
                          const uint8_t *boxes, Py_ssize_t count, const Py_buffer *out) {
    Box box = {out->ndim, out->itemsize};
    Problem problem = NULL;
    for (Py_ssize_t index = 0; index < count && !problem; index++) {
        int64_t owner = load(owners + 4 * index, 4);
        PyObject *chunk = owner < PyTuple_GET_SIZE(chunks) ? PyTuple_GET_ITEM(chunks, owner) : NULL;
        memcpy(box.sides, boxes + index * box.rank * sizeof(Side), box.rank * sizeof(Side));
        problem = chunk && Py_IS_TYPE(chunk, &ChunkType)
                      ? read_box(&box, (Chunk *)chunk, load(rows + 8 * index, 8), out)
                      : "a row has no chunk";
    }
    release_reader(&box.reader);
    return problem;
}

KERNEL(gather_boxes) {
    PyObject *chunks, *array;
    Py_buffer owners, rows, boxes, out;
    if (!PyArg_ParseTuple(arguments, "O!y*y*y*O", &PyTuple_Type, &chunks, &owners, &rows, &boxes,
                          &array))
        return NULL;
    Problem problem = BAD_TILE;
    if (!PyObject_GetBuffer(array, &out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)) {
        Py_ssize_t count = rows.len / 8;
        if (out.ndim < 1 || out.ndim > MAX_RANK || owners.len != 4 * count ||
            boxes.len != count * out.ndim * (Py_ssize_t)sizeof(Side)) {
            PyErr_Format(PyExc_ValueError, "the arguments do not fit together");
        } else {
            Py_BEGIN_ALLOW_THREADS
            problem = read_boxes(chunks, owners.buf, rows.buf, boxes.buf, count, &out);
            Py_END_ALLOW_THREADS
        }
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&owners), PyBuffer_Release(&rows), PyBuffer_Release(&boxes);
    return problem ? raise_problem(problem) : Py_NewRef(Py_None);
}
