#include "publish/parts.h"

const bks_publisher bks_unwinder_publisher = {0};
