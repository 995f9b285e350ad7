/* The loader names the program by its path. */
#include "symbol/module_name.h"

const char *bks_own_module_name(const char *name, bks_name_buffer *buffer) {
    (void)buffer;
    return name;
}
