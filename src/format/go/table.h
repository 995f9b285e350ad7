/* Go's table of functions, .gopclntab, as Go 1.18 and later write it (runtime/symtab.go). The
 * runtime walks its own stacks by it, so stripping leaves it in. Signal-safe. */
#ifndef BKS_FORMAT_GO_TABLE_H
#define BKS_FORMAT_GO_TABLE_H

#include "base/reader.h"

/* The words that begin the runtime's `moduledata`, which says where the table and the code are. */
enum { BKS_GO_MODULE_WORDS = 41 };

typedef struct bks_go_table {
    bks_span names, units, files, runs, functions;
    bks_span function_data; /* the inlined calls are among it; empty if it was not found */
    uint64_t count;
    uint64_t text;
    uint8_t quantum;      /* PCs count in it */
    bool has_start_lines; /* the layout of Go 1.20 and later */
} bks_go_table;

/* The read-only bytes from a run-time address on, or an empty span. */
typedef bks_span bks_go_bytes_at(const void *context, uint64_t address);

/* Returns false unless `module` is the runtime's description of such a table. */
bool bks_go_table_init(bks_go_table *table, const uint64_t module[BKS_GO_MODULE_WORDS],
                       bks_go_bytes_at *bytes_at, const void *context);

enum { BKS_GO_WRITES_SP = 2 }; /* in ways that its frame sizes do not follow */

typedef struct bks_go_function {
    uint64_t entry, end; /* the end is the next one's entry */
    const char *name;
    uint8_t flags;
    uint32_t frame_sizes, files, lines, inlined; /* offsets in `runs`, or 0 */
    uint32_t unit;
    bks_span calls; /* those that are inlined into it, and whatever follows them */
} bks_go_function;

bool bks_go_find_function(const bks_go_table *table, uint64_t pc, bks_go_function *function);

/* PCs over which one of a function's values stays the same. */
typedef struct bks_go_run {
    uint64_t start, end;
    int32_t value, previous;
    size_t bytes_read;
} bks_go_run;

/* `offset` is one of the function's. Returns false if no run holds `pc`. */
bool bks_go_find_run(const bks_go_table *table, const bks_go_function *function, uint32_t offset,
                     uint64_t pc, bks_go_run *run);

/* `start` is 0 for an inlined call, and `file` is NULL if the line is not known. */
typedef void bks_go_frame_visitor(void *context, const char *function, uint64_t start,
                                  const char *file, uint32_t line);

/* Visits the calls that are inlined at `pc`, innermost first, and then their function. */
void bks_go_each_frame(const bks_go_table *table, uint64_t pc, bks_go_frame_visitor *visit,
                       void *context);

#endif
