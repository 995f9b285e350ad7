/* The two type streams of a PDB that is being written. An object keeps types and IDs (functions,
 * strings, build information) in one numbering, and a PDB keeps them apart. */
#ifndef BKS_IMAGE_PDB_TYPES_H
#define BKS_IMAGE_PDB_TYPES_H

#include "base/error.h"
#include "image/pdb/codeview.h"

typedef struct bks_pdb_type_stream {
    bks_writer records;
    uint32_t count;
} bks_pdb_type_stream;

/* Start from {0}. */
typedef struct bks_pdb_types {
    bks_pdb_type_stream types, ids;
    bks_writer moved; /* what became of each record of the object */
} bks_pdb_types;

void bks_pdb_types_deinit(bks_pdb_types *types);

/* Adds a record and returns its index. `name` may be NULL. */
uint32_t bks_pdb_add_type(bks_pdb_type_stream *stream, uint32_t kind, const void *body, size_t size,
                          const char *name);

/* Takes in the records of an object's .debug$T section. Call it at most once. */
bks_status bks_pdb_import_types(bks_pdb_types *types, bks_span records, bks_error *error);

/* Renumbers one of the object's indexes in place. A bad one becomes 0, which is "no type". */
void bks_pdb_move_index(const bks_pdb_types *types, uint8_t *index);

/* The same for the object's ID of a function, which becomes that function's type. */
void bks_pdb_move_id_to_type(const bks_pdb_types *types, uint8_t *index);

/* Writes a stream, and the stream number `hash_stream` that lets a debugger search it. */
void bks_pdb_write_types(const bks_pdb_type_stream *stream, uint16_t hash_stream, bks_writer *out,
                         bks_writer *hashes);

#endif
