/* Writes stack map tables with one function each. */
#ifndef BKS_TESTS_ROOTS_BUILDER_H
#define BKS_TESTS_ROOTS_BUILDER_H

#include <backstair/stackmap.h>

#include "base/writer.h"
#include "format/stackmap/layout.h"

typedef struct built_record {
    uint64_t id;
    uint32_t offset;
    uint16_t location_count, live_out_count;
    const bks_raw_location *locations;
    const bks_raw_live_out *live_outs;
} built_record;

#define BUILT_CONSTANT INT64_C(0x0123456789abcdef)

/* The pool holds BUILT_CONSTANT alone. */
static inline void build_table(bks_writer *w, uint64_t function, const built_record *records,
                               uint32_t count) {
    bks_write_bytes(w, &(bks_raw_table){3, {0}, 1, 1, count}, sizeof(bks_raw_table));
    bks_write_bytes(w, &(bks_raw_function){function, 8, count}, sizeof(bks_raw_function));
    bks_write_u64(w, BUILT_CONSTANT);
    for (const built_record *r = records; r < records + count; r++) {
        bks_write_bytes(w, &(bks_raw_record){r->id, r->offset, 0, r->location_count},
                        sizeof(bks_raw_record));
        bks_write_bytes(w, r->locations, r->location_count * sizeof *r->locations);
        bks_writer_align(w, 8);
        bks_write_u16(w, 0);
        bks_write_u16(w, r->live_out_count);
        bks_write_bytes(w, r->live_outs, r->live_out_count * sizeof *r->live_outs);
        bks_writer_align(w, 8);
    }
}

#endif
