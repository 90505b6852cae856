/* Tells which JPEG files are plain and whole, by their markers and tables. */
#include "kernels.h"

enum { FRAME = 0xC0, HUFFMAN = 0xC4, RESTART = 0xD0, END = 0xD9, SCAN = 0xDA, QUANTISING = 0xDB,
       INTERVAL = 0xDD, APPLICATION = 0xE0, ADOBE = 0xEE, COMMENT = 0xFE };

typedef struct {
    uint8_t frame[15];
    int components, interval;
    unsigned quantising, huffman; /* A bit for each table that is defined, by its first byte. */
} Header;

static int pair(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static bool read_huffman(const uint8_t *table, const uint8_t *end, Header *header) {
    while (table < end) {
        if (end - table < 17 || table[0] & ~0x11)
            return false;
        int count = 0, share = 0;
        for (int bits = 1; bits <= 16; bits++)
            count += table[bits], share += table[bits] << (16 - bits);
        if (!count || count > 256 || share >> 16 || count > end - table - 17)
            return false;
        for (int at = 0; at < count; at++)
            if (table[0] >> 4 ? (table[17 + at] & 15) > 10 : table[17 + at] > 11)
                return false;
        header->huffman |= 1u << (table[0] & 0x11), table += 17 + count;
    }
    return true;
}

static bool read_segment(int marker, const uint8_t *body, int size, Header *header) {
    switch (marker) {
    case FRAME:
        if (header->components || (size != 9 && size != 15))
            return false;
        memcpy(header->frame, body, size), header->components = size / 3 - 2;
        return true;
    case HUFFMAN: return read_huffman(body, body + size, header);
    case QUANTISING:
        for (; size >= 65 && body[0] < 4; body += 65, size -= 65)
            header->quantising |= 1 << (body[0] & 3);
        return !size;
    case INTERVAL: return size == 2 && (header->interval = pair(body), true);
    case ADOBE: return size >= 12 && body[11] == 1;
    default: return marker == COMMENT || marker >> 4 == APPLICATION >> 4;
    }
}

static bool scan_fits(const uint8_t *scan, int size, const Header *header) {
    const uint8_t *frame = header->frame;
    int count = header->components;
    if (!count || size != 4 + 2 * count || frame[0] != 8 || frame[5] != count || scan[0] != count ||
        frame[6] > 1 || memcmp(scan + size - 3, "\0\x3f", 3))
        return false;
    for (int at = 0; at < count; at++) {
        int id = frame[6 + 3 * at], sampling = frame[7 + 3 * at], table = frame[8 + 3 * at];
        int codes = scan[2 + 2 * at];
        bool is_halved = !at && count == 3 && (sampling == 0x21 || sampling == 0x22);
        if (id != frame[6] + at || scan[1 + 2 * at] != id || (sampling != 0x11 && !is_halved) ||
            table > 3 || !(header->quantising >> table & 1) || codes & ~0x11 ||
            !(header->huffman >> (codes >> 4) & 1) || !(header->huffman >> (16 + (codes & 1)) & 1))
            return false;
    }
    return true;
}

/* Whether the only markers before the end are all the restarts, in order. */
static bool is_unbroken(const uint8_t *at, const uint8_t *end, const Header *header) {
    int across = header->frame[7] >> 4 == 2 ? 16 : 8, down = (header->frame[7] & 15) == 2 ? 16 : 8;
    int units = (pair(header->frame + 1) + down - 1) / down *
                ((pair(header->frame + 3) + across - 1) / across);
    int64_t restarts = 0;
    for (; at < end && (at = memchr(at, 0xFF, end - at - 1)); at += 2)
        if (at[1] == RESTART + restarts % 8)
            restarts++;
        else if (at[1])
            return at[1] == END && restarts == (header->interval ? (units - 1) / header->interval : 0);
    return false;
}

static bool is_baseline(const uint8_t *at, const uint8_t *end, int64_t height, int64_t width) {
    Header header = {0};
    if (end - at < 2 || pair(at) != 0xFFD8 || !height || !width)
        return false;
    for (at += 2; end - at >= 4 && at[0] == 0xFF;) {
        int marker = at[1], size = pair(at + 2) - 2;
        if (at += 4, size < 0 || size > end - at)
            return false;
        if (marker == SCAN)
            return scan_fits(at, size, &header) && pair(header.frame + 1) == height &&
                   pair(header.frame + 3) == width && is_unbroken(at + size, end, &header);
        if (!read_segment(marker, at, size, &header))
            return false;
        at += size;
    }
    return false;
}

KERNEL(baseline_jpegs) {
    Py_buffer data;
    const uint8_t *table;
    Py_ssize_t table_size;
    struct { int64_t start, end, height, width; } file;
    if (!PyArg_ParseTuple(arguments, "y*y#", &data, &table, &table_size))
        return NULL;
    Py_ssize_t count = table_size / sizeof file;
    PyObject *flags = PyBytes_FromStringAndSize(NULL, count);
    if (flags) {
        const uint8_t *bytes = data.buf;
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t at = 0; at < count; at++) {
            memcpy(&file, table + at * sizeof file, sizeof file);
            PyBytes_AS_STRING(flags)[at] =
                0 <= file.start && file.start <= file.end && file.end <= data.len &&
                is_baseline(bytes + file.start, bytes + file.end, file.height, file.width);
        }
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&data);
    return flags;
}
