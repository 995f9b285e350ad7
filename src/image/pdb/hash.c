#include "image/pdb/hash.h"

#include <stdlib.h>

uint32_t bks_pdb_hash(const void *data, size_t size) {
    bks_reader reader = bks_reader_over((bks_span){data, size});
    uint32_t hash = 0;
    while (bks_reader_left(&reader) >= 4)
        hash ^= bks_read_u32(&reader);
    if (bks_reader_left(&reader) >= 2)
        hash ^= bks_read_u16(&reader);
    if (bks_reader_left(&reader))
        hash ^= bks_read_u8(&reader);
    hash |= UINT32_C(0x20202020); /* ignores letter case */
    hash ^= hash >> 11;
    return hash ^ hash >> 16;
}

void bks_pdb_write_table(bks_writer *out, const bks_writer *entries, size_t value_size) {
    const bks_pdb_table_entry *all = (const bks_pdb_table_entry *)entries->data;
    uint32_t count = (uint32_t)(entries->size / sizeof *all);
    uint32_t capacity = 2 * count + 2;
    uint32_t *slots = calloc(capacity, sizeof *slots); /* 1 + an entry's index */
    out->failed |= entries->failed || !slots;
    if (!slots)
        return;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t slot = all[i].hash % capacity;
        while (slots[slot])
            slot = (slot + 1) % capacity;
        slots[slot] = i + 1;
    }
    bks_write_u32(out, count);
    bks_write_u32(out, capacity);
    bks_write_u32(out, (capacity + 31) / 32);
    for (uint32_t first = 0; first < capacity; first += 32) {
        uint32_t present = 0;
        for (uint32_t slot = first; slot < capacity && slot < first + 32; slot++)
            present |= slots[slot] ? 1U << (slot - first) : 0;
        bks_write_u32(out, present);
    }
    bks_write_u32(out, 0); /* no slot is deleted */
    for (uint32_t slot = 0; slot < capacity; slot++) {
        if (!slots[slot])
            continue;
        bks_write_u32(out, all[slots[slot] - 1].key);
        bks_write_bytes(out, all[slots[slot] - 1].value, value_size);
    }
    free(slots);
}

enum { BUCKETS = 4096 };

typedef struct hashed_symbol {
    const uint8_t *name;
    uint32_t length, bucket, record;
} hashed_symbol;

static unsigned folded(unsigned letter) { return letter - 'A' < 26 ? letter | 0x20 : letter; }

/* A search gives up early in a bucket, so its order matters: by length, and then without regard to
 * case if both names are ASCII. */
static int by_bucket_and_name(const void *a, const void *b) {
    const hashed_symbol *left = a;
    const hashed_symbol *right = b;
    if (left->bucket != right->bucket)
        return bks_compare(left->bucket, right->bucket);
    if (left->length != right->length)
        return bks_compare(left->length, right->length);
    unsigned bits = 0;
    int order = 0;
    for (size_t i = 0; i < left->length; i++) {
        bits |= left->name[i] | right->name[i];
        order = order ? order : bks_compare(folded(left->name[i]), folded(right->name[i]));
    }
    if (bits & 0x80)
        order = memcmp(left->name, right->name, left->length);
    return order ? order : bks_compare(left->record, right->record);
}

static void write_buckets(bks_writer *out, const hashed_symbol *sorted, uint32_t count) {
    /* A bucket's start is stored as if each entry took 12 bytes, as it does in a 32-bit reader. */
    enum { STORED_ENTRY_SIZE = 8, LOADED_ENTRY_SIZE = 12 };
    uint32_t present[BUCKETS / 32 + 1] = {0};
    uint32_t used = 0;
    for (uint32_t i = 0; i < count; i++) {
        used += !i || sorted[i].bucket != sorted[i - 1].bucket;
        present[sorted[i].bucket / 32] |= 1U << sorted[i].bucket % 32;
    }
    const uint32_t header[] = {UINT32_MAX, UINT32_C(0xeffe0000) + 19990810,
                               count * STORED_ENTRY_SIZE, (uint32_t)sizeof present + 4 * used};
    bks_write_bytes(out, header, sizeof header);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t offset_and_references[] = {sorted[i].record + 1, 1};
        bks_write_bytes(out, offset_and_references, sizeof offset_and_references);
    }
    bks_write_bytes(out, present, sizeof present);
    for (uint32_t i = 0; i < count; i++)
        if (!i || sorted[i].bucket != sorted[i - 1].bucket)
            bks_write_u32(out, i * LOADED_ENTRY_SIZE);
}

void bks_pdb_write_symbol_index(bks_writer *out, const bks_writer *symbols, bks_span records) {
    const bks_pdb_symbol *all = (const bks_pdb_symbol *)symbols->data;
    uint32_t count = (uint32_t)(symbols->size / sizeof *all);
    hashed_symbol *sorted = calloc(count + (size_t)1, sizeof *sorted);
    out->failed |= symbols->failed || !sorted;
    if (!sorted)
        return;
    for (uint32_t i = 0; i < count; i++) {
        const char *name = bks_span_string(records, all[i].name);
        name = name ? name : "";
        uint32_t length = (uint32_t)strlen(name);
        sorted[i] = (hashed_symbol){(const uint8_t *)name, length,
                                    bks_pdb_hash(name, length) % BUCKETS, all[i].record};
    }
    qsort(sorted, count, sizeof *sorted, by_bucket_and_name);
    write_buckets(out, sorted, count);
    free(sorted);
}
