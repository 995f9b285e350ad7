/* What Windows lacks. */
#include "publish/publishers.h"

const bks_publisher bks_gdb_publisher = {0};
const bks_publisher bks_perf_map_publisher = {0};
const bks_publisher bks_jitdump_publisher = {0};
