/* What the kernels share. ../reference has each kernel in Python, with its contract.
 *
 * Every pointer comes with a length, and no stored number is trusted, even after its checksum: a
 * mapped file can change at any moment. Functions that return `Problem` run without the GIL.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

#if !defined(__BYTE_ORDER__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels read little-endian numbers in place."
#endif

#define INLINE static inline __attribute__((always_inline))
#define MAX_SAMPLE_BYTES ((int64_t)16 << 30)
#define MAX_BLOCK_BYTES (4 << 20)
#define MAX_ROWS ((int64_t)1 << 62)
#define MAX_RANK 32

/* An error result: NULL on success, NO_MEMORY, or a message that describes damaged data. */
typedef const char *Problem;
extern const char NO_MEMORY[];
/* Raises `problem`, unless a Python exception is already set. Returns NULL. */
PyObject *raise_problem(Problem problem);

uint64_t seeded_checksum(const uint8_t *data, int64_t size, uint64_t seed);
INLINE uint64_t checksum(const uint8_t *data, int64_t size) {
    return seeded_checksum(data, size, 0);
}
Problem decompress(int64_t codec, const uint8_t *data, int64_t size, uint8_t *out,
                   int64_t out_size);

/* Loads an unsigned number of 1, 2, 4 or 8 bytes, at any alignment. */
INLINE uint64_t load(const uint8_t *at, int width) {
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    switch (width) {
    case 1: return *at;
    case 2: return memcpy(&two, at, 2), two;
    case 4: return memcpy(&four, at, 4), four;
    default: return memcpy(&eight, at, 8), eight;
    }
}

/* Loads number `index` of `count` numbers that are stored as `width` byte planes. */
INLINE uint64_t from_planes(const uint8_t *planes, int64_t count, int width, int64_t index) {
    uint64_t value = 0;
    for (int plane = 0; plane < width; plane++)
        value |= (uint64_t)planes[plane * count + index] << 8 * plane;
    return value;
}

INLINE uint64_t unzigzag(uint64_t value) { return value >> 1 ^ -(value & 1); }

typedef struct {
    const uint8_t *data;
    int64_t count;
    int width;
} Sequence;

/* A run-length table. It has three running sums: 0 is of `counts`, and 1 and 2 are of the two
 * `sizes`. Each size is multiplied by its run's count, unless `sizes_are_per_run`. */
typedef struct {
    Sequence counts, sizes[2];
    bool sizes_are_per_run;
    int64_t (*marks)[3]; /* Checkpoints for bisection: the sums before every 32nd run. */
    int64_t totals[3];
} Runs;

typedef struct {
    PyObject_HEAD
    Py_buffer buffer;
    const uint8_t *tables, *checksums;
    int64_t tables_size;
    uint32_t *guards; /* A checksum for each GUARD_BYTES of the tables, to notice a change. */
    Runs positions, shapes, block_runs;
    Sequence bounds, present, axes, codecs, cuts[4];
    long long rows, size, body_size, blocks, stride, weight;
    char direct;
    PyObject *shape;
    /* NULL, or the file that is read for blocks and their checksums. `tables` is then a copy. */
    PyObject *path;
    int64_t digest_offset;
    uint64_t digest;
} Footer;

typedef struct {
    int64_t number, start, size, stored_start, stored_size, codec;
} Block;

/* `rank` is -1 for a sample that is None. */
typedef struct {
    int rank;
    int64_t axes[MAX_RANK];
} Shape;

Problem find_sample(const Footer *footer, int64_t row, int64_t *start, int64_t *end);
Problem find_shape(const Footer *footer, int64_t row, Shape *shape);
Problem find_sizes(const Footer *footer, int64_t row, int64_t count, int64_t *sizes);
Problem find_shapes(const Footer *footer, int64_t row, int64_t count, int64_t *out, int64_t lines,
                    int64_t line_length);
Problem find_block(const Footer *footer, int64_t position, Block *block);
PyObject *shape_object(const Footer *footer, int64_t row);

typedef struct {
    int64_t offset;
    Py_buffer buffer;
} Range;

typedef struct {
    PyObject_HEAD
    Footer *footer;
    PyObject *file;
    long long start, end, shared_reads, file_reads;
    Range *ranges;
    Py_ssize_t range_count;
    Py_buffer decoded;
    /* The last call of `locate` that used this chunk, and the chunk's index in its result. */
    uint64_t last_locate;
    int32_t place;
} Chunk;

/* Bytes `start` to `end` of a chunk's decoded bytes, to be copied to `out`. */
typedef struct {
    Chunk *chunk;
    int64_t row; /* The row within the chunk if the range is one whole sample, else -1. */
    int64_t start, end;
    uint8_t *out;
} Read;

/* Runs the reads in order, and stops at the first problem. */
Problem run_reads(const Read *reads, Py_ssize_t count);

typedef struct {
    uint8_t *memory;
    int64_t capacity;
} Scratch;

/* Keeps the last `block` that was read in part, so that reads within it decode it only once. It
 * starts zeroed, and ends with `release_reader`. */
typedef struct {
    const Chunk *chunk;
    Block block;
    Scratch decoded, compressed;
    const Footer *opened; /* The footer whose `path` is open as `descriptor`, or NULL. */
    int descriptor;
    const uint8_t *later; /* NULL, or bytes that will soon be read. They are only prefetched. */
} BlockReader;

/* Runs one read block by block, verifying and decompressing each block. */
Problem read_blocks(const Read *read, BlockReader *reader);
void release_reader(BlockReader *reader);

/* Sets up `read` for the sample at a column-wide row, or for `span` within that sample if it is not
 * NULL. The caller sets `read->out`. */
INLINE Problem prepare_read(Chunk *chunk, int64_t row, const int64_t *span, Read *read) {
    if (row < chunk->start || row >= chunk->end)
        return "the chunk has no such row";
    read->chunk = chunk, read->row = row - chunk->start;
    Problem problem = find_sample(chunk->footer, read->row, &read->start, &read->end);
    if (problem || !span)
        return problem;
    int64_t from = span[0], to = span[1];
    if (from < 0 || from > to || to > read->end - read->start)
        return "a part lies outside its sample";
    read->row = -1, read->end = read->start + to, read->start += from;
    return NULL;
}

/* Returns a bytes or bytearray object for `read` to fill, or None if the sample is None. */
PyObject *new_sample(Read *read, bool writable);

extern PyTypeObject FooterType, ChunkType;

/* Returns output `number` of SplitMix64 seeded with `key`, as `scrambling.scramble` does. */
INLINE uint64_t scramble(uint64_t key, uint64_t number) {
    uint64_t bits = number * 0x9E3779B97F4A7C15 + key;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

#define KERNEL(name) PyObject *name(PyObject *module, PyObject *arguments)
KERNEL(checksum_blocks);
KERNEL(permute);
KERNEL(find_chunk);
KERNEL(locate);
KERNEL(measure);
KERNEL(shapes);
KERNEL(stored_ranges);
KERNEL(gather);
KERNEL(gather_into);
KERNEL(gather_boxes);
KERNEL(pack_events);
KERNEL(unpack_events);
KERNEL(unpack_events_between);
KERNEL(count_events);
KERNEL(augment_events);
KERNEL(find_runs);
KERNEL(paint_runs);
KERNEL(crop_runs);
KERNEL(jpeg_region);
KERNEL(use_jpeg_functions);
KERNEL(pack_rgb);
KERNEL(unfilter_png);
PyObject *is_plain_json(PyObject *module, PyObject *value);
PyObject *are_entries(PyObject *module, PyObject *items);
