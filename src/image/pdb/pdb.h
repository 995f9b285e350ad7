/* Finds the function, line and inlined calls at an address, in a PDB from any linker. Each module
 * is parsed when it is first asked about. Exclusive. */
#ifndef BKS_IMAGE_PDB_PDB_H
#define BKS_IMAGE_PDB_PDB_H

#include "base/error.h"
#include "base/reader.h"

typedef struct bks_pdb bks_pdb;

/* `file` must outlive the result. */
bks_status bks_pdb_open(bks_span file, bks_pdb **pdb, bks_error *error);
void bks_pdb_close(bks_pdb *pdb); /* accepts NULL */

/* Whether this is the PDB that an image's CodeView record asks for. */
bool bks_pdb_matches(const bks_pdb *pdb, const uint8_t guid[16], uint32_t age);

typedef struct bks_pdb_frame {
    const char *scope; /* the class or namespace that `name` lacks, or NULL */
    const char *name;
    const char *file; /* or NULL */
    uint32_t line;    /* or 0 */
    uint32_t start;   /* the RVA of the function that holds the code */
    bool is_inlined;
    bool is_public; /* only the nearest public symbol is known, and not where its code ends */
} bks_pdb_frame;

/* Lists the frames at `rva`, innermost first. The list lasts until the next call, and its strings
 * as long as `pdb`. Gives BKS_ERROR_NOT_FOUND if nothing is known of the address. */
bks_status bks_pdb_find(bks_pdb *pdb, uint32_t rva, const bks_pdb_frame **frames, size_t *count,
                        bks_error *error);

#endif
