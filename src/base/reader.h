/* A checked little-endian reader. After its first overrun it yields zeros and stays at the place
 * where it failed, so a parser can read a whole structure and check once. Signal-safe. */
#ifndef BKS_BASE_READER_H
#define BKS_BASE_READER_H

#include <stddef.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/compiler.h"

/* Of a function or source file. A longer one is cut, since many entries may share it. */
enum { BKS_LONGEST_NAME = 1 << 18 };

typedef struct bks_span {
    const uint8_t *data;
    size_t size;
} bks_span;

/* Returns false if the slice does not lie within `span`. */
static inline bool bks_span_slice(bks_span span, uint64_t offset, uint64_t size, bks_span *slice) {
    if (!bks_fits(offset, size, span.size))
        return false;
    *slice = (bks_span){offset ? span.data + offset : span.data, size};
    return true;
}

static inline bool bks_span_equals(bks_span a, bks_span b) {
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

static inline bool bks_span_starts_with(bks_span span, const char *text) {
    return span.size >= strlen(text) && !memcmp(span.data, text, strlen(text));
}

static inline bool bks_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Copies a structure out of `span`, where it need not be aligned. */
static inline bool bks_span_copy(bks_span span, uint64_t offset, void *out, size_t size) {
    if (!bks_fits(offset, size, span.size))
        return false;
    if (size)
        memcpy(out, span.data + offset, size);
    return true;
}

/* The string at `offset`, or NULL if it does not end within `span`. */
static inline const char *bks_span_string(bks_span span, uint64_t offset) {
    if (offset >= span.size || !memchr(span.data + offset, 0, span.size - offset))
        return NULL;
    return (const char *)span.data + offset;
}

/* Drops what follows a string table's last NUL, so that no lookup has to measure its string. Many
 * entries may share one long string, and would each pay for all of it. */
static inline bks_span bks_strings_trim(bks_span table) {
    while (table.size && table.data[table.size - 1])
        table.size--;
    return table;
}

/* The string at `offset` of a trimmed table, or `otherwise`. */
static inline const char *bks_strings_at(bks_span table, uint64_t offset, const char *otherwise) {
    return offset < table.size ? (const char *)table.data + offset : otherwise;
}

typedef struct bks_reader {
    bks_span span;
    size_t position;
    bool failed;
} bks_reader;

static inline bks_reader bks_reader_over(bks_span span) { return (bks_reader){span, 0, false}; }

static inline size_t bks_reader_left(const bks_reader *reader) {
    return reader->failed ? 0 : reader->span.size - reader->position;
}

static inline bks_span bks_reader_rest(const bks_reader *reader) {
    size_t left = bks_reader_left(reader);
    return (bks_span){left ? reader->span.data + reader->position : NULL, left};
}

static inline void bks_reader_seek(bks_reader *reader, uint64_t position) {
    if (reader->failed || position > reader->span.size)
        reader->failed = true;
    else
        reader->position = position;
}

/* The next `size` bytes, or an empty span. */
static inline bks_span bks_read_span(bks_reader *reader, uint64_t size) {
    bks_span span = {NULL, 0};
    if (reader->failed || !bks_span_slice(reader->span, reader->position, size, &span))
        reader->failed = true;
    reader->position += span.size;
    return span;
}

static inline void bks_reader_skip(bks_reader *reader, uint64_t size) {
    (void)bks_read_span(reader, size);
}

static inline void bks_reader_align(bks_reader *reader, size_t alignment) {
    bks_reader_seek(reader, bks_align_up(reader->position, alignment));
}

/* The same in a list whose last item may lack its padding. */
static inline void bks_reader_skip_padding(bks_reader *reader, size_t alignment) {
    bks_reader_seek(reader, bks_min(bks_align_up(reader->position, alignment), reader->span.size));
}

static inline void bks_read_bytes(bks_reader *reader, void *out, size_t size) {
    if (BKS_LIKELY(!reader->failed && bks_span_copy(reader->span, reader->position, out, size))) {
        reader->position += size;
    } else {
        reader->failed = true;
        memset(out, 0, size);
    }
}

/* `size` is at most 8. */
static inline uint64_t bks_read_unsigned(bks_reader *reader, size_t size) {
    uint64_t value = 0;
    bks_read_bytes(reader, &value, size);
    return value;
}

static inline uint8_t bks_read_u8(bks_reader *r) { return (uint8_t)bks_read_unsigned(r, 1); }
static inline uint16_t bks_read_u16(bks_reader *r) { return (uint16_t)bks_read_unsigned(r, 2); }
static inline uint32_t bks_read_u32(bks_reader *r) { return (uint32_t)bks_read_unsigned(r, 4); }
static inline uint64_t bks_read_u64(bks_reader *r) { return bks_read_unsigned(r, 8); }

/* A NUL-terminated string, or "". */
static inline const char *bks_read_string(bks_reader *reader) {
    const char *text = reader->failed ? NULL : bks_span_string(reader->span, reader->position);
    if (!text) {
        reader->failed = true;
        return "";
    }
    reader->position += strlen(text) + 1;
    return text;
}

/* A LEB128 number longer than the 10 bytes that 64 bits need fails the reader. */
static inline uint64_t bks_read_leb128(bks_reader *reader, bool is_signed) {
    uint64_t value = 0;
    BKS_NO_UNROLL
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = bks_read_u8(reader);
        value |= (uint64_t)(byte & 0x7fU) << shift;
        if (BKS_LIKELY(!(byte & 0x80U))) {
            if (is_signed && (byte & 0x40U) && shift + 7 < 64)
                value |= UINT64_MAX << (shift + 7);
            return value;
        }
    }
    reader->failed = true;
    return 0;
}

static inline uint64_t bks_read_uleb(bks_reader *reader) { return bks_read_leb128(reader, false); }
static inline int64_t bks_read_sleb(bks_reader *reader) {
    return (int64_t)bks_read_leb128(reader, true);
}

#endif
