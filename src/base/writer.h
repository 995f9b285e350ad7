/* A growing little-endian byte buffer, which also serves as an array of structs. After its first
 * failed allocation it ignores writes, so check `failed` once at the end. Start from {0}. */
#ifndef BKS_BASE_WRITER_H
#define BKS_BASE_WRITER_H

#include "base/reader.h"

typedef struct bks_writer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} bks_writer;

void bks_writer_deinit(bks_writer *writer);

/* Appends `size` zero bytes and returns them, or NULL. The next write may move them. */
void *bks_write_zeros(bks_writer *writer, size_t size);

/* The same, but the bytes are left for the caller to fill in. */
void *bks_write_space(bks_writer *writer, size_t size);

void bks_write_bytes(bks_writer *writer, const void *data, size_t size);
void bks_write_uleb(bks_writer *writer, uint64_t value);
void bks_write_sleb(bks_writer *writer, int64_t value);

/* Includes the terminating NUL. */
void bks_write_string(bks_writer *writer, const char *text);

/* Appends what `part` holds, and fails if that has. */
void bks_write_part(bks_writer *writer, const bks_writer *part);

/* Pads with zeros. */
void bks_writer_align(bks_writer *writer, size_t alignment);

/* Replaces bytes that were written earlier, such as a length. */
void bks_writer_patch(bks_writer *writer, size_t offset, const void *data, size_t size);

static inline void bks_write_u8(bks_writer *w, uint8_t value) { bks_write_bytes(w, &value, 1); }
static inline void bks_write_u16(bks_writer *w, uint16_t value) { bks_write_bytes(w, &value, 2); }
static inline void bks_write_u32(bks_writer *w, uint32_t value) { bks_write_bytes(w, &value, 4); }
static inline void bks_write_u64(bks_writer *w, uint64_t value) { bks_write_bytes(w, &value, 8); }

static inline bks_span bks_writer_span(const bks_writer *writer) {
    return (bks_span){writer->data, writer->size};
}

#endif
