/* A jitdump file, through to the names and lines of frames.
 * Covers: src/format/perf/jitdump.c */
#include "support/perf_file.h"

void fuzz_one(bks_span input) { fuzz_perf_file(input, bks_jitdump_read, "/tmp/jit-1.dump"); }
