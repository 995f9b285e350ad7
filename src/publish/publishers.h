/* The publishers that bks_jit_create() chooses from. */
#ifndef BKS_PUBLISH_PUBLISHERS_H
#define BKS_PUBLISH_PUBLISHERS_H

#include "jit/publisher.h"

/* Each host's folder defines these. A publisher whose `add` is NULL is one that the host lacks. */
extern const bks_publisher bks_unwinder_publisher;
extern const bks_publisher bks_gdb_publisher;
extern const bks_publisher bks_perf_map_publisher;
extern const bks_publisher bks_jitdump_publisher;

#endif
