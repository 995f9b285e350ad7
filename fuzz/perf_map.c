/* A perf map.
 * Covers: src/format/perf/map.c */
#include "format/perf/perf.h"
#include "support/fuzz.h"

static bks_status check_entry(void *context, const bks_perf_code *code) {
    FUZZ_CHECK(fuzz_is_within(code->name, *(const bks_span *)context));
    FUZZ_CHECK(!memchr(code->name.data, '\n', code->name.size));
    return BKS_OK;
}

void fuzz_one(bks_span input) {
    bks_error error = {0};
    fuzz_check_error(bks_perf_map_read(input, check_entry, &input, &error), &error);
}

void fuzz_make_seeds(void) {
    static const char text[] = "1000 20 first\n0x1010 0x8 LazyCompile:~f a.js:1\r\n2000 10 cut sh";
    fuzz_add_seed((bks_span){(const uint8_t *)text, sizeof text - 1});
}
