/* Checked views of untrusted bytes. Whatever does not fit gives an empty view. Signal-safe. */
#ifndef STANDIN_BYTES_H
#define STANDIN_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct bytes {
    const uint8_t *data;
    uint64_t size;
} bytes;

static inline bytes rest(bytes whole, uint64_t offset) {
    return offset < whole.size ? (bytes){whole.data + offset, whole.size - offset} : (bytes){0};
}

static inline bytes part(bytes whole, uint64_t offset, uint64_t size) {
    bytes tail = rest(whole, offset);
    return size <= tail.size ? (bytes){tail.data, size} : (bytes){0};
}

static inline bool item_at(bytes array, uint64_t index, void *item, size_t size) {
    if (!array.data || index >= array.size / size)
        return false;
    memcpy(item, array.data + index * size, size);
    return true;
}

/* The string that `table` begins with, or "" if it has no end. */
static inline const char *string_in(bytes table) {
    return table.size && memchr(table.data, 0, table.size) ? (const char *)table.data : "";
}

#endif
