/* A row source gives the row at a PC, or declines with BKS_ERROR_NOT_FOUND so that the next is
 * tried. Any other failure ends the walk, for the reason in the query's `fault`. What a source's
 * rows count as is not its own to say: see the list in resolve.c. */
#ifndef BKS_UNWIND_ROWS_SOURCES_H
#define BKS_UNWIND_ROWS_SOURCES_H

#include "unwind/walker.h"

typedef struct bks_query {
    bks_target *target;
    uint64_t pc; /* as it was found */
    bool is_return_address;
    const bks_module *module; /* or NULL */
    const bks_walker *walker; /* at that PC; NULL for the sources that do not need a frame */
    bks_fault *fault;
} bks_query;

/* A call can be a function's last instruction, so its return address may already lie in the next
 * function. */
static inline uint64_t bks_query_address(const bks_query *query) {
    return query->pc - query->is_return_address;
}

typedef bks_status bks_row_finder(const bks_query *query, bks_row *row);

/* tables.c */
bks_row_finder bks_row_from_orc, bks_row_from_win64, bks_row_from_dwarf;

/* ia64.c */
bks_row_finder bks_row_from_ia64;

/* go.c: it reads the frame only where the runtime switches stacks */
bks_row_finder bks_row_from_go;

/* described.c: by the describe_frame accessor */
bks_row_finder bks_described_row;

/* stub.c: a PLT entry, signal trampoline or fiber start, known by its instructions */
bks_row_finder bks_stub_row, bks_guessed_stub_row;

/* chain.c: by frame pointers that the code's owner promises */
bks_row_finder bks_promised_chain_row;

/* process_start.c: the code at a program's entry point */
bks_row_finder bks_process_start_row;

/* guess.c: all other code without a table */
bks_row_finder bks_guessed_row;

/* crossing/scan.c: from an image whose file is missing to the next frame in one that is at hand */
bks_row_finder bks_crossing_row;

#endif
