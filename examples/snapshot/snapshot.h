/* A snapshot file is a header, and then the bytes of each range in turn. */
#ifndef SNAPSHOT_H
#define SNAPSHOT_H

#include <libunwind.h>
#include <stdbool.h>
#include <stdio.h>

#define SNAPSHOT_MAGIC UINT64_C(0x544f485350414e53) /* "SNAPSHOT" */

enum { MAX_RANGES = 128, REGISTER_COUNT = UNW_X86_64_RIP + 1 };

typedef struct range {
    uint64_t start, size;
    uint64_t eh_frame_hdr; /* the address of its image's, or 0 */
} range;

typedef struct snapshot_header {
    uint64_t magic;
    uint64_t registers[REGISTER_COUNT];
    uint64_t range_count;
    range ranges[MAX_RANGES];
} snapshot_header;

/* Each prints a trace: the live one, and the one in the file. */
bool save_snapshot(FILE *file, const void *stack_end);
bool walk_snapshot(FILE *file);

/* Returns true if the trace is whole. */
bool print_trace(unw_cursor_t *cursor);

#endif
