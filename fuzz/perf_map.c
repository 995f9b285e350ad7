/* A perf map, through to the names of frames.
 * Covers: src/format/perf/map.c */
#include "support/perf_file.h"

void fuzz_one(bks_span input) { fuzz_perf_file(input, bks_perf_map_read, "/tmp/perf-1.map"); }

void fuzz_make_seeds(void) {
    static const char text[] = "\xef\xbb\xbf# a comment\n1000 20 first\n"
                               "0x1010 0x8 LazyCompile:~f a.js:1\r\n\n2000 10 cut sh";
    fuzz_add_seed((bks_span){(const uint8_t *)text, sizeof text - 1});
}
