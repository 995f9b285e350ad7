/* From the caller's description to the record that the registry holds. */
#ifndef BKS_JIT_DESCRIBE_H
#define BKS_JIT_DESCRIBE_H

#include <backstair/jit.h>
#include <backstair/registry_format.h>

#include "base/error.h"
#include "base/writer.h"

/* Checks `description` and writes the whole record into an empty writer. */
bks_status bks_describe(const bks_jit_options *options, const bks_region *region,
                        const bks_description *description, bks_writer *record, bks_error *error);

/* Its two halves: the FUNCTIONS, LINES, INLINES and STRINGS items, and the unwind tables. */
bks_status bks_describe_names(const bks_region *region, const bks_description *description,
                              bks_writer *record, bks_error *error);
bks_status bks_describe_tables(const bks_jit_options *options, const bks_region *region,
                               const bks_description *description, bks_writer *record,
                               bks_error *error);

/* On Windows: writes the PDATA and XDATA items for those of `functions` that have a frame, and for
 * the description's raw tables. The functions are sorted and disjoint, and fit their frames. */
bks_status bks_describe_win64(const bks_region *region, const bks_description *description,
                              const bks_function *functions, size_t count, bks_writer *record,
                              bks_error *error);

/* These append nothing if `payload` is empty. */
void bks_write_item(bks_writer *record, uint32_t kind, bks_span payload);
void bks_write_placed_item(bks_writer *record, uint32_t kind, const bks_bytes *payload);

#endif
