/* The list of tables that RtlAddFunctionTable() and RtlAddGrowableFunctionTable() keep. It is read
 * without its lock. Signal-safe if the memory and the visitor are. */
#ifndef BKS_FORMAT_WIN64_DYNAMIC_H
#define BKS_FORMAT_WIN64_DYNAMIC_H

#include "base/list_site.h"
#include "format/win64/info.h"

enum { BKS_MAX_DYNAMIC_STEPS = 1 << 22 }; /* tables and entries, in one search */

/* A function, or else all the code from a table's first function to its last. */
typedef struct bks_dynamic_code {
    uint64_t start, end;
    uint64_t entry; /* the function's, or 0 */
    uint64_t base, table, count;
} bks_dynamic_code;

typedef struct bks_dynamic_search {
    const bks_memory *memory;
    uint64_t first, last; /* the PCs that are wanted */
    /* Hears of the code that holds any of them. Anything but BKS_OK ends the search. */
    bks_status (*visit)(void *context, const bks_dynamic_code *code);
    void *context;

    /* These start as zeros. */
    uint64_t steps;
    bool is_disturbed; /* something was damaged, or in mid-update */
} bks_dynamic_search;

/* Gives what `visit` ended it with, BKS_ERROR_LIMIT after too many steps, or else BKS_OK. Tables
 * that only a callback can give are passed over. */
bks_status bks_search_dynamic(bks_dynamic_search *search, const bks_list_site *list);

/* The module for `pc`, which `code` holds. Its tables stay in the memory. */
void bks_describe_dynamic(const bks_memory *memory, const bks_dynamic_code *code, uint64_t pc,
                          bks_module *module);

#endif
