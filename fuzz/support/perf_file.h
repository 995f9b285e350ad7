/* What the targets for perf maps and jitdump files share. Their link options have the library
 * open the input in place of a file. */
#ifndef BKS_FUZZ_SUPPORT_PERF_FILE_H
#define BKS_FUZZ_SUPPORT_PERF_FILE_H

#include "format/perf/perf.h"
#include "support/fuzz.h"

typedef bks_status (*fuzz_perf_reader)(bks_span file, bks_perf_visitor visit, void *context,
                                       bks_error *error);

/* Reads the input, and then looks up its entries as a core's target would if process 1 had left it
 * at `path`. */
void fuzz_perf_file(bks_span input, fuzz_perf_reader read, const char *path);

#endif
