/* Decodes a region of a JPEG file, with the libjpeg-turbo that Pillow has loaded.
 *
 * It builds without libjpeg's headers. The few fields used have the same offsets in each of its
 * ABIs, and the library rejects a caller whose version or struct size differs from its own.
 */
#include "kernels.h"

#include <setjmp.h>

enum { STATE_BYTES = 1024, GREY = 1, RGB = 2, RGBX = 7, MOST_SIDE = 65535 };
/* Extra columns to decode on each side, since chroma is interpolated across a region's edges. */
enum { MARGIN = 4 };

typedef struct Errors Errors;

/* The start of libjpeg's `jpeg_decompress_struct`, padded past its size in any ABI. */
typedef union {
    struct {
        Errors *errors;
        void *unused_pointers[3];
        int unused_flags[2];
        void *source;
        unsigned width, height;
        int components, file_colours, output_colours;
        unsigned scale_numerator, scale_denominator;
    };
    char whole[STATE_BYTES];
} State;

/* The start of libjpeg's `jpeg_error_mgr`, room for the rest of it, and our `longjmp` target. */
struct Errors {
    void (*on_error)(State *);
    void (*on_message)(State *, int level);
    char others[512];
    jmp_buf way_out;
};

/* In the order of `_JPEG_FUNCTIONS` in linking.py, and then one of its `_JPEG_ABIS`. */
static struct {
    Errors *(*default_errors)(Errors *);
    void (*create)(State *, int version, size_t size);
    void (*use_memory)(State *, const uint8_t *, unsigned long size);
    int (*read_header)(State *, int needs_image);
    int (*start)(State *);
    void (*narrow)(State *, unsigned *left, unsigned *width);
    unsigned (*skip_lines)(State *, unsigned count);
    unsigned (*read_lines)(State *, uint8_t **lines, unsigned count);
    void (*destroy)(State *);
    size_t version, state_bytes;
} library;

KERNEL(use_jpeg_functions) {
    const char *addresses;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &addresses, &size))
        return NULL;
    size == sizeof library ? memcpy(&library, addresses, size) : memset(&library, 0, sizeof library);
    Py_RETURN_NONE;
}

static void give_up(State *state) { longjmp(state->errors->way_out, 1); }

static void give_up_on_warning(State *state, int level) {
    if (level < 0)
        give_up(state);
}

typedef struct {
    int file_height, file_width, channels, shrink, top, left, height, width;
} Region;

static int shrunk(int size, int shrink) { return (size + shrink - 1) / shrink; }

/* `line` has room for a whole line of the file. */
static bool read_region(State *state, const Py_buffer *file, const Region *region, uint8_t *line,
                        uint8_t *out) {
    library.create(state, library.version, Py_MIN(library.state_bytes, sizeof *state));
    library.use_memory(state, file->buf, file->len);
    library.read_header(state, true);
    if (state->height != (unsigned)region->file_height ||
        state->width != (unsigned)region->file_width ||
        (state->components != 1 && state->components != Py_MIN(region->channels, 3)))
        return false;
    state->output_colours = region->channels == 1 ? GREY : region->channels == 3 ? RGB : RGBX;
    state->scale_numerator = 1, state->scale_denominator = region->shrink;
    library.start(state);
    int end = Py_MIN(region->left + region->width + MARGIN,
                     shrunk(region->file_width, region->shrink));
    unsigned left = Py_MAX(region->left - MARGIN, 0), width = end - left;
    library.narrow(state, &left, &width); /* It moves `left` back to the start of a block. */
    if (library.skip_lines(state, region->top) != (unsigned)region->top)
        return false;
    size_t size = (size_t)region->width * region->channels;
    for (int y = 0; y < region->height; y++) {
        if (library.read_lines(state, &line, 1) != 1)
            return false;
        memcpy(out + y * size, line + (region->left - left) * region->channels, size);
    }
    return true;
}

/* `longjmp` leaves the changed locals of the function that called `setjmp` indeterminate. So this
 * one has none, and all that libjpeg changes belongs to its caller. */
__attribute__((noinline)) static bool read_or_give_up(State *state, const Py_buffer *file,
                                                      const Region *region, uint8_t *line,
                                                      uint8_t *out) {
    if (setjmp(state->errors->way_out))
        return false;
    return read_region(state, file, region, line, out);
}

static bool try_region(const Py_buffer *file, const Region *region, uint8_t *line, uint8_t *out) {
    Errors errors;
    State state = {.whole = {0}};
    state.errors = library.default_errors(&errors);
    errors.on_error = give_up, errors.on_message = give_up_on_warning;
    bool done = read_or_give_up(&state, file, region, line, out);
    library.destroy(&state);
    return done;
}

static bool is_span(int first, int count, int size, int shrink) {
    return 0 < size && size <= MOST_SIDE && 0 <= first && 0 < count &&
           count <= shrunk(size, shrink) - first;
}

KERNEL(jpeg_region) {
    Py_buffer file;
    Region region;
    if (!PyArg_ParseTuple(arguments, "y*(iii)i(iiii)", &file, &region.file_height,
                          &region.file_width, &region.channels, &region.shrink, &region.top,
                          &region.left, &region.height, &region.width))
        return NULL;
    int shrink = region.shrink;
    PyObject *pixels = Py_NewRef(Py_None);
    if (library.create && (region.channels == 1 || region.channels == 3 || region.channels == 4) &&
        (shrink == 1 || shrink == 2 || shrink == 4 || shrink == 8) &&
        is_span(region.top, region.height, region.file_height, shrink) &&
        is_span(region.left, region.width, region.file_width, shrink)) {
        Py_ssize_t size = (Py_ssize_t)region.height * region.width * region.channels;
        uint8_t *line = PyMem_Malloc(4 * region.file_width + 256);
        Py_SETREF(pixels, line ? PyBytes_FromStringAndSize(NULL, size) : PyErr_NoMemory());
        if (pixels) {
            bool done;
            Py_BEGIN_ALLOW_THREADS
            done = try_region(&file, &region, line, (uint8_t *)PyBytes_AS_STRING(pixels));
            Py_END_ALLOW_THREADS
            if (!done)
                Py_SETREF(pixels, Py_NewRef(Py_None));
        }
        PyMem_Free(line);
    }
    PyBuffer_Release(&file);
    return pixels;
}

/* Each pixel is stored with its fourth byte, which the next overwrites. NumPy, which copies single
 * bytes, takes five times as long. */
INLINE void pack_line(const uint8_t *pixel, int step, uint8_t *out, Py_ssize_t width) {
    _Pragma("GCC unroll 8") for (; width > 1; width--, pixel += step, out += 3) memcpy(out, pixel, 4);
    memcpy(out, pixel, 3);
}

KERNEL(pack_rgb) {
    Py_buffer pixels, out;
    Py_ssize_t width;
    int flipped;
    if (!PyArg_ParseTuple(arguments, "y*npw*", &pixels, &width, &flipped, &out))
        return NULL;
    Py_ssize_t count = pixels.len / 4;
    bool fits = width > 0 && count % width == 0 && out.len == 3 * count;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t at = 0; fits && at < count; at += width) {
        const uint8_t *line = (uint8_t *)pixels.buf + 4 * at;
        uint8_t *to = (uint8_t *)out.buf + 3 * at;
        flipped ? pack_line(line + 4 * (width - 1), -4, to, width) : pack_line(line, 4, to, width);
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&pixels), PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the sizes do not agree");
}
