/* Files, lines and inlined calls from DWARF, separate debug files, and demangled names. Link
 * backstair-libdw, which is built on elfutils. */
#ifndef BACKSTAIR_LIBDW_H
#define BACKSTAIR_LIBDW_H

#include <backstair/symbol.h>

BKS_BEGIN_DECLS

/* For bks_symbolizer_options.provider. It uses the network only if DEBUGINFOD_URLS is set.
 * Thread-safe. */
BKS_API const bks_symbol_provider *bks_libdw_provider(void);

/* Demangles a C++ or Rust name into `buffer`. Returns false if the name is not mangled or is over
 * 1,024 bytes long, the result does not fit, or the adapter was built without libiberty. It takes
 * up to 200 KB of stack for the longest names. Signal-safe. */
BKS_API bool bks_libdw_demangle(const char *name, char *buffer, size_t capacity);

BKS_END_DECLS
#endif
