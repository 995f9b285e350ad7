#include "publish/parts.h"

const bks_publisher bks_jitdump_publisher = {0};
