#ifndef BACKSTAIR_LIBDW_DEMANGLE_H
#define BACKSTAIR_LIBDW_DEMANGLE_H

#include <backstair/libdw.h>

/* Whether the name begins as a mangled C++ or Rust name does. */
static inline bool looks_mangled(const char *name) {
    return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

/* For bks_symbol_provider.demangle. */
char *demangle_to_heap(const char *name);

#endif
