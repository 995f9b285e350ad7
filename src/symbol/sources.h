/* The built-in sources of names. Each is a provider like the user's own.
 *
 * For an address, the symbolizer asks in turn: Go's table, the region's record, PE files, the
 * user's provider, ELF symbol tables and the target's find_symbol accessor. The first answer with a
 * line gives the files, lines and inlined calls. The first that names the outermost function gives
 * its name and start, except that a symbol table outranks the user's provider. */
#ifndef BKS_SYMBOL_SOURCES_H
#define BKS_SYMBOL_SOURCES_H

#include <backstair/symbol.h>

#include "base/error.h"
#include "base/reader.h"

/* PDBs, COFF symbols and exports. It is offered every module. */
extern const bks_symbol_provider bks_pe_symbols;

/* The symbolizer's current target. Ask again at each use: it changes on a retarget. */
bks_target *bks_sink_target(bks_symbol_sink *sink);

void bks_sink_warn(bks_symbol_sink *sink, const char *format, ...) BKS_PRINTF(2, 3);

/* Warns if it fails through this host's fault, and not merely because there is no such file. */
bool bks_sink_map_file(bks_symbol_sink *sink, const char *path, bks_span *bytes);

#endif
