/* Allocates memory for arrays, and pools it for reuse once they are freed. The GIL guards the
 * pool. */
#include "kernels.h"

enum { IDLE_BYTES = 32 << 20, IDLE_BLOCKS = 512, ALIGNMENT = 64, CLOSE = 4 };

typedef struct {
    uint8_t *start;
    Py_ssize_t capacity;
} Allocation;

typedef struct {
    PyObject_HEAD
    Allocation allocation;
    Py_ssize_t size;
} Memory;

static Allocation idle[IDLE_BLOCKS]; /* Oldest first. */
static Py_ssize_t idle_count, idle_bytes;

static Allocation take(Py_ssize_t place) {
    Allocation taken = idle[place];
    memmove(idle + place, idle + place + 1, (--idle_count - place) * sizeof *idle);
    idle_bytes -= taken.capacity;
    return taken;
}

/* Returns the place of the idle allocation to reuse for `size` bytes, or -1. A close fit that was
 * freed recently is the likeliest to be in the CPU cache. Failing that it takes the smallest that
 * fits, so that the large ones remain for large arrays. */
static Py_ssize_t best_fit(Py_ssize_t size) {
    Py_ssize_t best = -1, outgrown = -1;
    for (Py_ssize_t place = idle_count - 1; place >= 0; place--) {
        Py_ssize_t capacity = idle[place].capacity;
        if (size <= capacity && capacity <= size + size / CLOSE)
            return place;
        if (size <= capacity && capacity / 2 <= size && (best < 0 || capacity < idle[best].capacity))
            best = place;
        if (capacity < size && size / 2 <= capacity)
            outgrown = place;
    }
    /* The new allocation replaces one that is a little too small, so that arrays of varying size do
     * not fill the pool. */
    if (best < 0 && outgrown >= 0)
        PyMem_RawFree(take(outgrown).start);
    return best;
}

PyObject *new_memory(PyObject *module, PyObject *argument) {
    Py_ssize_t size = PyLong_AsSsize_t(argument), place;
    if (size < 0 || size > PY_SSIZE_T_MAX / 2)
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    Memory *self = (Memory *)PyType_GenericAlloc(&MemoryType, 0);
    if (!self)
        return NULL;
    place = best_fit(size);
    Py_ssize_t capacity = size > IDLE_BYTES ? size : size + size / 8;
    self->allocation =
        place >= 0 ? take(place) : (Allocation){PyMem_RawMalloc(capacity + ALIGNMENT), capacity};
    self->size = size;
    if (!self->allocation.start)
        Py_SETREF(self, (Memory *)PyErr_NoMemory());
    return (PyObject *)self;
}

static void memory_free(Memory *self) {
    Allocation freed = self->allocation;
    if (freed.start && freed.capacity <= IDLE_BYTES) {
        while (idle_count == IDLE_BLOCKS || idle_bytes + freed.capacity > IDLE_BYTES)
            PyMem_RawFree(take(0).start);
        idle[idle_count++] = freed, idle_bytes += freed.capacity;
    } else {
        PyMem_RawFree(freed.start);
    }
    Py_TYPE(self)->tp_free(self);
}

static int memory_buffer(Memory *self, Py_buffer *view, int flags) {
    uint8_t *start = self->allocation.start;
    return PyBuffer_FillInfo(view, (PyObject *)self, start + -(uintptr_t)start % ALIGNMENT,
                             self->size, 0, flags);
}

PyTypeObject MemoryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_compiled.Memory",
    .tp_basicsize = sizeof(Memory),
    .tp_dealloc = (destructor)memory_free,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)memory_buffer},
};
