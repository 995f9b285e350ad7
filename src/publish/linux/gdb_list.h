/* The list of object files that gdb and lldb watch (the GDB manual, "JIT Compilation Interface").
 */
#ifndef BKS_PUBLISH_LINUX_GDB_LIST_H
#define BKS_PUBLISH_LINUX_GDB_LIST_H

#include <backstair/base.h>

typedef struct bks_gdb_entry {
    struct bks_gdb_entry *next, *previous;
    const void *file;
    uint64_t size;
} bks_gdb_entry;

typedef struct bks_gdb_descriptor {
    uint32_t version, action;
    bks_gdb_entry *relevant, *first;
} bks_gdb_descriptor;

/* Finds the process's list, or loads one. The writers' lock must not be held. Thread-safe. */
bks_status bks_gdb_list_open(bks_error *error);

/* Whether one of the newest entries of other JITs has code at `address`. Thread-safe. */
bool bks_gdb_list_has_lately(uint64_t address);

/* Withdraws one entry and announces another. Either may be NULL. Hold the writers' lock. */
void bks_gdb_list_replace(bks_gdb_entry *stale, bks_gdb_entry *fresh);

#endif
