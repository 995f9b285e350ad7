/* Regions of code that never runs, each with a stack map. */
#ifndef BKS_TESTS_JIT_MAPPED_REGIONS_H
#define BKS_TESTS_JIT_MAPPED_REGIONS_H

#include <backstair/jit.h>

#include "roots/builder.h"
#include "support/unit.h"

enum { REGIONS = 64, REGION_SIZE = 32, IDS = 5 };
static uint8_t code[REGIONS][REGION_SIZE];

static inline bks_status commit(bks_jit *jit, const bks_region *region, bks_writer *w,
                                bks_error *error) {
    const bks_description description = {
        .size = sizeof description, .name = "f", .stack_map = {w->data, w->size, 0}};
    bks_status status = bks_jit_commit(jit, region, &description, 1, error);
    bks_writer_deinit(w);
    return status;
}

static inline bks_status commit_records(bks_jit *jit, size_t index, const built_record *records,
                                        uint32_t count, bks_region *region) {
    bks_writer w = {0};
    build_table(&w, bks_address(code[index]), records, count);
    assert_ok(bks_jit_adopt(jit, code[index], REGION_SIZE, region, NULL));
    return commit(jit, region, &w, NULL);
}

#endif
