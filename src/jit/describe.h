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

/* Where a raw table lies in this process. */
static inline uint64_t bks_bytes_address(const bks_bytes *bytes) {
    return bytes->address ? bytes->address : bks_address(bytes->data);
}

/* Tells `diagnostic` that a function's table cannot be derived. */
void bks_diagnose_underived(const bks_jit_options *options, const bks_function *function,
                            uint32_t offset, const char *problem);

typedef struct bks_function_list {
    const bks_function *functions; /* sorted and disjoint; each fits its frame */
    size_t count;
    const struct bks_region_frames *derived; /* for those that have no frame */
    const bks_jit_options *options;
} bks_function_list;

/* On Windows: writes the PDATA and XDATA items for the list and the description's raw tables. */
bks_status bks_describe_win64(const bks_region *region, const bks_description *description,
                              const bks_function_list *list, bks_writer *record, bks_error *error);

/* These append nothing if `payload` is empty. */
void bks_write_item(bks_writer *record, uint32_t kind, bks_span payload);
void bks_write_placed_item(bks_writer *record, uint32_t kind, const bks_bytes *payload);

#endif
