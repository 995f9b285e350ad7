/* Turns an entry of a perf map or a jitdump into a region's record, so that it reads like our own
 * JIT code. */
#ifndef BKS_SPACE_SOURCES_PERF_RECORD_H
#define BKS_SPACE_SOURCES_PERF_RECORD_H

#include <backstair/registry_format.h>

#include "format/perf/perf.h"

/* `source` becomes the region's name. The result is for free(), or NULL if memory runs out. */
bks_registry_region *bks_perf_record(const bks_perf_code *code, const char *source,
                                     const bks_cpu *cpu);

#endif
