#include "base/writer.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 256 };

void bks_writer_deinit(bks_writer *writer) {
    free(writer->data);
    *writer = (bks_writer){0};
}

void *bks_write_space(bks_writer *writer, size_t size) {
    uint64_t needed;
    if (writer->failed || !bks_add(writer->size, size, &needed) || needed > SIZE_MAX / 4) {
        writer->failed = true;
        return NULL;
    }
    if (needed > writer->capacity || !writer->data) {
        size_t capacity = bks_max(bks_max(needed, FIRST_CAPACITY), 2 * writer->capacity);
        uint8_t *data = realloc(writer->data, capacity);
        if (!data) {
            writer->failed = true;
            return NULL;
        }
        writer->data = data;
        writer->capacity = capacity;
    }
    uint8_t *place = writer->data + writer->size;
    writer->size = needed;
    return place;
}

void *bks_write_zeros(bks_writer *writer, size_t size) {
    uint8_t *place = bks_write_space(writer, size);
    return place ? memset(place, 0, size) : NULL;
}

void bks_write_bytes(bks_writer *writer, const void *data, size_t size) {
    uint8_t *place = size ? bks_write_space(writer, size) : NULL;
    if (place)
        memcpy(place, data, size);
}

void bks_write_uleb(bks_writer *writer, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        bks_write_u8(writer, (uint8_t)(value | 0x80));
    bks_write_u8(writer, (uint8_t)value);
}

void bks_write_sleb(bks_writer *writer, int64_t value) {
    for (; value < -0x40 || value >= 0x40; value >>= 7)
        bks_write_u8(writer, (uint8_t)(value | 0x80));
    bks_write_u8(writer, (uint8_t)(value & 0x7f));
}

void bks_write_string(bks_writer *writer, const char *text) {
    bks_write_bytes(writer, text, strlen(text) + 1);
}

void bks_write_part(bks_writer *writer, const bks_writer *part) {
    bks_write_bytes(writer, part->data, part->size);
    writer->failed |= part->failed;
}

void bks_writer_align(bks_writer *writer, size_t alignment) {
    (void)bks_write_zeros(writer, bks_align_up(writer->size, alignment) - writer->size);
}

void bks_writer_patch(bks_writer *writer, size_t offset, const void *data, size_t size) {
    if (writer->failed || !bks_fits(offset, size, writer->size))
        writer->failed = true;
    else if (size)
        memcpy(writer->data + offset, data, size);
}
