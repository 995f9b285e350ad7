/* Finding separate debug files. One is used only if its build ID or checksum is right. */
#ifndef BACKSTAIR_LIBDW_LOCATE_H
#define BACKSTAIR_LIBDW_LOCATE_H

#include "image.h"

/* `program` is the module's own file, or NULL. Returns NULL if there is none. */
image *locate_debug_file(bks_symbol_sink *sink, const bks_module *module, const image *program);

/* The file that dwz made of what `debug` shares with others, or NULL. */
image *locate_shared_file(bks_symbol_sink *sink, const bks_module *module, const image *debug);

/* The path of a downloaded or cached file, for free(); or NULL. */
char *fetch_debug_file(bks_symbol_sink *sink, bks_span build_id, const char *name);

#endif
