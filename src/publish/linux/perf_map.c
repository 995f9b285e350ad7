#include "publish/parts.h"

const bks_publisher bks_perf_map_publisher = {0};
