#include "format/stackmap/index.h"

#include <stdlib.h>

enum { SMALLEST_TABLE_BITS = 4 };

/* Ordered after the stores that built the record, without the cost of a full fence. */
static void publish(uint64_t *word, uint64_t value) {
    atomic_store_explicit((bks_atomic_word *)word, value, memory_order_release);
}

static bks_address_entry *entry_for(bks_address_table *table, uint64_t address, uint64_t *first) {
    return &table->entries[bks_address_probe(table, address, first) - table->entries];
}

static void discard(bks_address_table *table, bks_table_release *release) {
    if (release)
        release(table, sizeof *table);
    else
        free(table);
}

bool bks_address_index_reserve(bks_address_index *index, size_t count, bks_table_release *release) {
    bks_address_table *old = bks_pointer(index->table);
    if (!count || (old && index->used + count <= old->mask / 2))
        return true;
    /* The slack makes a rebuild rare when regions come and go at a steady number. */
    size_t wanted = index->record_count + index->record_count / 2 + count;
    unsigned bits = (unsigned)bks_max(bks_highest_bit(wanted) + 2, SMALLEST_TABLE_BITS);
    bks_address_table *table = malloc(sizeof *table + (sizeof *table->entries << bits));
    if (!table)
        return false;
    /* Fresh pages from calloc() would fault twice, since each is read before it is written. */
    memset(table->entries, 0, sizeof *table->entries << bits);
    table->shift = 64 - bits;
    table->mask = BKS_BIT(bits) - 1;
    table->salt = bks_hash_salt(table);
    index->used = 0;
    for (uint64_t i = 0; old && i <= old->mask; i++) {
        uint64_t first;
        if (old->entries[i].first <= BKS_ENTRY_VACATED)
            continue;
        *entry_for(table, old->entries[i].address, &first) = old->entries[i];
        index->used++;
    }
    bks_atomic_store(&index->table, bks_address(table));
    if (old)
        discard(old, release);
    return true;
}

/* Backwards, so that records that share an address end up in the order of their section. */
void bks_address_index_add(bks_address_index *index, bks_map_section *section) {
    for (size_t i = section->record_count; i-- > 0;) {
        bks_record *record = &section->records[i];
        uint64_t first;
        bks_address_entry *entry =
            entry_for(bks_pointer(index->table), record->view.address, &first);
        if (!first) {
            entry->address = record->view.address;
            index->used++;
        }
        record->same_address = first > BKS_ENTRY_VACATED ? first : 0;
        publish(&entry->first, bks_address(record));
    }
    index->record_count += section->record_count;
}

void bks_address_index_remove(bks_address_index *index, const bks_map_section *section,
                              bks_table_release *release) {
    bks_address_table *table = bks_pointer(index->table);
    for (size_t i = 0; i < section->record_count; i++) {
        const bks_record *record = &section->records[i];
        uint64_t first;
        uint64_t *link = &entry_for(table, record->view.address, &first)->first;
        while (*link != bks_address(record))
            link = &((bks_record *)bks_pointer(*link))->same_address;
        bool empties = first == bks_address(record) && !record->same_address;
        publish(link, empties ? BKS_ENTRY_VACATED : record->same_address);
    }
    index->record_count -= section->record_count;
    if (!index->record_count && table) {
        bks_atomic_store(&index->table, 0);
        discard(table, release);
    }
}

static void unlink_id(bks_map *ids, const bks_record *record) {
    bks_record *first = bks_map_get(ids, record->view.id);
    (record->next_id ? record->next_id : first)->before_id = record->before_id;
    if (record != first)
        record->before_id->next_id = record->next_id;
    else if (record->next_id)
        (void)bks_map_put(ids, record->view.id, record->next_id); /* replaces, so cannot fail */
    else
        (void)bks_map_remove(ids, record->view.id);
}

bool bks_id_index_add(bks_map *ids, bks_map_section *section) {
    bks_record *first = NULL;
    for (size_t i = 0; i < section->record_count; i++) {
        bks_record *record = &section->records[i];
        if (!first || first->view.id != record->view.id)
            first = bks_map_get(ids, record->view.id);
        if (first) {
            record->before_id = first->before_id;
            first->before_id->next_id = record;
            first->before_id = record;
        } else if (bks_map_put(ids, record->view.id, record)) {
            first = record->before_id = record;
        } else {
            while (i-- > 0)
                unlink_id(ids, &section->records[i]);
            return false;
        }
    }
    return true;
}

void bks_id_index_remove(bks_map *ids, const bks_map_section *section) {
    for (size_t i = section->record_count; i-- > 0;)
        unlink_id(ids, &section->records[i]);
}
