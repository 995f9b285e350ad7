/* Whole function tables for JIT code: checking one that a compiler made, and moving one. */
#ifndef BKS_FORMAT_WIN64_TABLE_H
#define BKS_FORMAT_WIN64_TABLE_H

#include "base/writer.h"
#include "format/win64/info.h"

/* Sorts the entries in `pdata` and drops the empty ones, such as padding. Refuses those that
 * overlap, lie outside the code at [start, end) or have broken unwind info. tables->pdata is not
 * used. */
bks_status bks_win64_clean(const bks_win64_tables *tables, uint64_t start, uint64_t end,
                           bks_writer *pdata, bks_error *error);

/* In the rest, both sections have local data and `memory` is not used. */

/* Whether all the unwind info lies in tables->xdata, and none has data for a handler, whose RVAs
 * only that handler knows. */
bool bks_win64_is_movable(const bks_win64_tables *tables);

typedef struct bks_win64_destination {
    uint64_t base;          /* of the new RVAs */
    uint64_t xdata_address; /* where the copy of the unwind info will be seen; a multiple of 4 */
    void *pdata, *xdata;    /* receive as many bytes as the sections have */
    /* Gives an address in reach of `base` that jumps to `handler`, or 0. May be NULL, and then
     * frames with a personality routine are refused. */
    uint64_t (*thunk_to)(void *context, uint64_t handler);
    void *context;
} bks_win64_destination;

/* Copies movable tables, with their RVAs adjusted, into the form that Windows reads. */
bks_status bks_win64_move(const bks_win64_tables *tables, const bks_win64_destination *to,
                          bks_error *error);

#endif
