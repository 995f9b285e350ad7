#include "publish/parts.h"

const bks_publisher bks_stack_map_publisher = {0};
