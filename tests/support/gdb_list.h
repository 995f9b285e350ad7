/* The GDB JIT list as its manual declares it, for programs that stand for somebody else's JIT or
 * debugger. It needs none of our headers. */
#ifndef BKS_TESTS_SUPPORT_GDB_LIST_H
#define BKS_TESTS_SUPPORT_GDB_LIST_H

#include <stdint.h>

typedef struct gdb_entry {
    struct gdb_entry *next, *previous;
    const void *object;
    uint64_t size;
} gdb_entry;

typedef struct gdb_descriptor {
    uint32_t version, action;
    gdb_entry *relevant, *volatile first;
} gdb_descriptor;

#endif
