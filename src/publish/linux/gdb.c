#include "publish/parts.h"

const bks_publisher bks_gdb_publisher = {0};
