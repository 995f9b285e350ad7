/* Records by address and by ID. A section can be in one index of each kind. Start from {0}. */
#ifndef BKS_FORMAT_STACKMAP_INDEX_H
#define BKS_FORMAT_STACKMAP_INDEX_H

#include "base/atomic.h"
#include "base/map.h"
#include "format/stackmap/section.h"

/* An open hash table for one writer and any number of readers, who never wait. An entry keeps its
 * address for the life of the table, so a reader cannot pair it with another address's record. */
typedef struct bks_address_entry {
    uint64_t address;
    uint64_t first; /* atomic: a bks_record, BKS_ENTRY_VACATED, or 0 if it was never used */
} bks_address_entry;

enum { BKS_ENTRY_VACATED = 1 };

typedef struct bks_address_table {
    void *garbage[2]; /* overwritten while it waits for readers to leave */
    uint64_t shift, mask, salt;
    bks_address_entry entries[];
} bks_address_table;

typedef struct bks_address_index {
    uint64_t table; /* atomic: a bks_address_table, or 0 */
    size_t used;    /* entries, vacated ones too */
    size_t record_count;
} bks_address_index;

/* The entry for `address`, or the empty one where it would go. Signal-safe. */
static inline const bks_address_entry *bks_address_probe(const bks_address_table *table,
                                                         uint64_t address, uint64_t *first) {
    /* Sites often lie a fixed stride apart, and one multiplication clusters some strides. */
    uint64_t hash = (address ^ table->salt) * BKS_HASH_FACTOR;
    hash = (hash ^ hash >> 32) * BKS_HASH_FACTOR;
    for (uint64_t i = hash >> table->shift;; i = (i + 1) & table->mask) {
        const bks_address_entry *entry = &table->entries[i];
        *first = bks_atomic_load(&entry->first);
        if (!*first || entry->address == address)
            return entry;
    }
}

/* The first record at `address`, or NULL. `table` may be NULL. Signal-safe. */
static inline const bks_record *bks_address_table_get(const bks_address_table *table,
                                                      uint64_t address) {
    uint64_t first = 0;
    if (table)
        (void)bks_address_probe(table, address, &first);
    return first > BKS_ENTRY_VACATED ? bks_pointer(first) : NULL;
}

static inline const bks_record *bks_address_index_get(const bks_address_index *index,
                                                      uint64_t address) {
    return bks_address_table_get(bks_pointer(bks_atomic_load(&index->table)), address);
}

static inline const bks_record *bks_record_next_here(const bks_record *record) {
    return bks_pointer(bks_atomic_load(&record->same_address));
}

/* Gets a table that has been replaced, which readers may still hold. NULL stands for free(). */
typedef void bks_table_release(void *table, size_t size);

/* Makes room for `count` more records, or returns false. */
bool bks_address_index_reserve(bks_address_index *index, size_t count, bks_table_release *release);

/* There must be room. */
void bks_address_index_add(bks_address_index *index, bks_map_section *section);
void bks_address_index_remove(bks_address_index *index, const bks_map_section *section,
                              bks_table_release *release);

/* `ids` leads from an ID to its first record. Returns false, and changes nothing, if memory runs
 * out. */
bool bks_id_index_add(bks_map *ids, bks_map_section *section);
void bks_id_index_remove(bks_map *ids, const bks_map_section *section);

static inline const bks_site *bks_id_index_find(const bks_map *ids, uint64_t id,
                                                const bks_site *after) {
    if (!after)
        return bks_map_get(ids, id);
    return after->id == id ? bks_site_of(bks_record_of(after)->next_id) : NULL;
}

#endif
