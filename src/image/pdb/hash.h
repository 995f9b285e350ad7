/* The hash functions and tables that the PDB format prescribes. Microsoft's reader searches the
 * tables as they are stored, so any other hash would hide their entries. */
#ifndef BKS_IMAGE_PDB_HASH_H
#define BKS_IMAGE_PDB_HASH_H

#include "base/writer.h"

uint32_t bks_pdb_hash(const void *data, size_t size);

static inline uint32_t bks_pdb_hash_string(const char *text) {
    return bks_pdb_hash(text, strlen(text));
}

typedef struct bks_pdb_table_entry {
    uint32_t hash, key;
    uint32_t value[10];
} bks_pdb_table_entry;

/* Writes an open-addressed table whose values are the first `value_size` bytes of each entry's. */
void bks_pdb_write_table(bks_writer *out, const bks_writer *entries, size_t value_size);

/* An entry of the index of globals or publics. */
typedef struct bks_pdb_symbol {
    uint32_t record, name; /* offsets in the stream of symbol records */
    uint64_t place;        /* a public's section and offset, for ordering */
} bks_pdb_symbol;

/* Writes the index by name of an array of bks_pdb_symbol. */
void bks_pdb_write_symbol_index(bks_writer *out, const bks_writer *symbols, bks_span records);

#endif
