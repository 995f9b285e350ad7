/* What has been worked out from one file, shared by all the targets that have it open. An index
 * holds no run-time address and no pointer into a mapping of the file, and never changes.
 *
 * Thread-safe, and without a lock that a fork could leave held. */
#ifndef BKS_SPACE_FILE_INDEXES_H
#define BKS_SPACE_FILE_INDEXES_H

#include "base/atomic.h"
#include "base/writer.h"

typedef struct bks_file_indexes {
    uint64_t file, holders, newest; /* all atomic; the last points to a list */
} bks_file_indexes;

typedef enum bks_index_kind {
    BKS_INDEX_EH_FRAME,
    BKS_INDEX_DEBUG_FRAME,
    BKS_INDEX_NO_DEBUG_FRAME, /* empty; it says that a search found none */
    BKS_INDEX_FUNCTIONS,
    BKS_INDEX_GDB_DESCRIPTOR,
    BKS_INDEX_LIST_SITES
} bks_index_kind;

/* `file` is a hash of all that tells one file from another. If it is 0, or too many files are open,
 * the result is `spare`, which nobody else sees. */
bks_file_indexes *bks_file_indexes_hold(uint64_t file, bks_file_indexes *spare);

/* The last holder frees the indexes. Accepts NULL. */
void bks_file_indexes_release(bks_file_indexes *indexes);

/* NULL if there is none. `variant` stands for whatever else the index depends on. */
const bks_writer *bks_file_index(const bks_file_indexes *indexes, bks_index_kind kind,
                                 uint64_t variant);

/* Takes the bytes, even on failure. Gives NULL if memory runs out, or did while they were written.
 */
const bks_writer *bks_file_index_add(bks_file_indexes *indexes, bks_index_kind kind,
                                     uint64_t variant, bks_writer bytes);

#endif
