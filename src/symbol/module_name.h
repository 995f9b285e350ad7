/* The name to show for a module of this process. */
#ifndef BKS_SYMBOL_MODULE_NAME_H
#define BKS_SYMBOL_MODULE_NAME_H

#include <stddef.h>

typedef struct bks_name_buffer {
    char text[512];
} bks_name_buffer;

/* Returns `name`, which may be NULL, unless that means the program only from inside the process and
 * the program's own path fits `buffer`. Signal-safe, but may change errno. */
const char *bks_own_module_name(const char *name, bks_name_buffer *buffer);

#endif
