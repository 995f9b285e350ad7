/* Links one x86-64 COFF object into a region, on any host.
 *
 *     open the file -> plan -> reserve the layout -> write -> commit the description
 *
 *     code    sections | a jump through each import's word
 *     rodata  .xdata | other sections | a word for each import
 *     data    sections | common symbols
 *
 * RVAs count from the start of the code. The object may be hostile. */
#ifndef BKS_OBJECT_LINK_H
#define BKS_OBJECT_LINK_H

#include "object/object.h"

/* Start from {0}, and deinit after a failure too. It must not move. */
typedef struct bks_link {
    bks_object_file file;
    bks_layout layout;    /* after the plan */
    bks_object_part part; /* after the write */

    bks_writer pieces, imports;
    uint32_t *import_numbers; /* by symbol: 1 + an index in `imports`, or 0 */
    uint64_t jumps, words;    /* the addresses of the first import's */
    size_t xdata_size;
} bks_link;

/* Lays the object out, and asks file.find_symbol once for each import that it uses. */
bks_status bks_link_plan(bks_link *link, bks_error *error);

/* Fills a region that has the layout, and describes it. The data block must be zeroed. */
bks_status bks_link_write(bks_link *link, const bks_region *region, bks_error *error);

void bks_link_deinit(bks_link *link);

#endif
