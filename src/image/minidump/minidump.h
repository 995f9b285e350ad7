/* A Windows minidump of an x86-64 process. */
#ifndef BKS_IMAGE_MINIDUMP_MINIDUMP_H
#define BKS_IMAGE_MINIDUMP_MINIDUMP_H

#include <backstair/target.h>

#include "base/error.h"
#include "base/writer.h"

/* Each of the next four begins with the range of addresses that it covers. */
typedef struct bks_minidump_range {
    uint64_t start, size;
} bks_minidump_range;

typedef struct bks_minidump_memory {
    bks_minidump_range range;
    const uint8_t *bytes;
} bks_minidump_memory;

typedef struct bks_minidump_module {
    bks_minidump_range range;
    uint32_t timestamp, checksum;
    char *path;        /* UTF-8, as the dumped process saw it */
    bks_span codeview; /* the record that names its PDB, or empty */
} bks_minidump_module;

/* A function table that the process registered at run time. */
typedef struct bks_minidump_table {
    bks_minidump_range range;
    uint64_t base;
    bks_span entries;
} bks_minidump_table;

typedef struct bks_minidump_thread {
    bks_minidump_range stack; /* the part that was dumped */
    uint32_t id;
    char *name; /* or NULL */
    bool crashed, has_fault_address;
    uint32_t exception_code;
    uint64_t fault_address;
    bks_registers registers; /* at the exception, if it crashed */
} bks_minidump_thread;

/* Each writer is an array, and all but `threads` are sorted by address. */
typedef struct bks_minidump {
    bks_writer memory; /* disjoint */
    bks_writer modules, tables, threads;
    bks_writer mapped;    /* bks_minidump_range: the process's memory, if the dump lists it */
    bool is_full;         /* all readable memory was meant to be in the dump */
    uint64_t wanted_size; /* more than the file's size if it was cut short */
} bks_minidump;

/* `file` must outlive `dump`. Call bks_minidump_deinit() after a failure too. */
bks_status bks_minidump_init(bks_minidump *dump, bks_span file, bks_error *error);
void bks_minidump_deinit(bks_minidump *dump);

/* The entry of a sorted array that holds `address`, or NULL. */
void *bks_minidump_find(const bks_writer *array, size_t stride, uint64_t address);

/* The dumped bytes from `address` to the end of their range. Empty if there are none. */
bks_span bks_minidump_view(const bks_minidump *dump, uint64_t address);

/* The distance from `address` to the next range that was dumped, or UINT64_MAX. */
uint64_t bks_minidump_gap(const bks_minidump *dump, uint64_t address);

/* Why the dump lacks `address`: BKS_ERROR_UNMAPPED or BKS_ERROR_NOT_IN_DUMP. */
bks_status bks_minidump_explain(const bks_minidump *dump, uint64_t address);

#endif
