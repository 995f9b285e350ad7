/* A stack map with every kind of location, and where its parts lie. */
#ifndef BKS_TESTS_FORMAT_STACKMAP_SAMPLE_H
#define BKS_TESTS_FORMAT_STACKMAP_SAMPLE_H

#include "roots/builder.h"
#include "support/unit.h"

enum { FIRST_RECORD = 48, FIRST_LOCATION = 64, FIRST_LIVE_OUT = 132, SAMPLE_SIZE = 160 };

static inline bks_writer sample(void) {
    static const bks_raw_location locations[] = {{1, 0, 8, 3, 0, 0},
                                                 {2, 0, 8, 6, 0, -16},
                                                 {3, 0, 16, 7, 0, 24},
                                                 {4, 0, 8, 0, 0, -5},
                                                 {5, 0, 8, 0, 0, 0}};
    const built_record records[] = {{42, 17, 5, 1, locations, &(bks_raw_live_out){17, 0, 16}},
                                    {42, 30, 0, 0, NULL, NULL}};
    bks_writer w = {0};
    build_table(&w, 0x1000, records, 2);
    assert_int_equal(w.size, SAMPLE_SIZE);
    return w;
}

#endif
