/* The inside of an open PDB. Its addresses are RVAs as the linker assigned them, before any later
 * tool rearranged the image. */
#ifndef BKS_IMAGE_PDB_READER_H
#define BKS_IMAGE_PDB_READER_H

#include "base/map.h"
#include "image/pdb/codeview.h"
#include "image/pdb/layout.h"
#include "image/pdb/msf.h"
#include "image/pdb/pdb.h"

/* An entry of an array that is sorted by `rva`. */
typedef struct bks_pdb_range {
    uint32_t rva, size;
    uint32_t value, extra;
} bks_pdb_range;

typedef struct bks_pdb_module {
    bks_pdb_module_header header;
    bool is_indexed;
    bks_span symbols, files;
    bks_writer procedures; /* `value` is a record's offset */
    bks_writer lines;      /* `value` is a line, and `extra` its file */
    bks_map inlinees;      /* a function's ID to its bks_cv_inlinee, in the file */
} bks_pdb_module;

typedef struct bks_pdb_type_index {
    bool is_indexed;
    uint32_t first;
    bks_span records;
    bks_writer offsets;
} bks_pdb_type_index;

struct bks_pdb {
    bks_msf msf;
    bks_pdb_info_header info;
    bks_pdb_dbi_header dbi;
    bks_span names, sections, map_to_source, map_from_source;
    bks_writer modules;       /* bks_pdb_module[] */
    bks_writer contributions; /* `value` is a module's index */
    bks_writer publics;       /* `value` is a name's offset in `records` */
    bks_span records;
    bool has_publics;
    bks_pdb_type_index types, ids;
    bks_writer frames;
};

/* Returns false if there is no such section. */
bool bks_pdb_rva(const bks_pdb *pdb, uint16_t section, uint32_t offset, uint32_t *rva);

/* Skips what is empty or in no section. */
void bks_pdb_add_range(const bks_pdb *pdb, bks_writer *ranges, uint16_t section,
                       bks_pdb_range range);
bks_status bks_pdb_sort_ranges(bks_writer *ranges, bks_error *error);

/* The range that holds `rva`, or NULL. */
const bks_pdb_range *bks_pdb_find_range(const bks_writer *ranges, uint32_t rva);

/* Appends to pdb->frames, outermost first. Appends nothing if no function holds `rva`. */
bks_status bks_pdb_module_find(bks_pdb *pdb, bks_pdb_module *module, uint32_t rva,
                               bks_error *error);
void bks_pdb_module_deinit(bks_pdb_module *module);

/* Fills in the frame's name and scope from a function's ID. */
bks_status bks_pdb_name_function(bks_pdb *pdb, uint32_t id, bks_pdb_frame *frame, bks_error *error);

#endif
