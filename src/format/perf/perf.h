/* Readers of the two files in which JITs name their code for perf. Both may still be growing, so a
 * last entry that is cut short is no error. */
#ifndef BKS_FORMAT_PERF_PERF_H
#define BKS_FORMAT_PERF_PERF_H

#include "arch/cpu.h"
#include "base/error.h"
#include "base/reader.h"

/* The spans point into the file. */
typedef struct bks_perf_code {
    uint64_t start, size;
    bks_span name;
    bks_span lines;     /* for bks_jitdump_lines(); empty in a perf map */
    bks_span frames;    /* a jitdump's .eh_frame for the code, or nothing */
    bool is_unfinished; /* its name may be cut short */
} bks_perf_code;

/* Hears of each entry in the file's order. Anything but BKS_OK ends the reading. */
typedef bks_status (*bks_perf_visitor)(void *context, const bks_perf_code *code);

/* Lines are "START SIZE NAME". Those that are not are skipped, and the reading then ends with
 * BKS_ERROR_MALFORMED, which names the first. A last line without its newline is reported first, so
 * that it replaces no other. */
bks_status bks_perf_map_read(bks_span file, bks_perf_visitor visit, void *context,
                             bks_error *error);

/* Code that has moved is reported again at its new place. */
bks_status bks_jitdump_read(bks_span file, bks_perf_visitor visit, void *context, bks_error *error);

/* Where the code's .eh_frame counts as lying, for its relative pointers. */
uint64_t bks_jitdump_frames_address(const bks_perf_code *code, const bks_cpu *cpu);

/* Holds from `offset`, within the code, up to the next entry. */
typedef struct bks_jitdump_line {
    uint64_t offset;
    uint32_t line;
    const char *file;
} bks_jitdump_line;

typedef struct bks_jitdump_line_reader {
    bks_reader entries;
    uint64_t origin, left;
    const char *file;
} bks_jitdump_line_reader;

bks_jitdump_line_reader bks_jitdump_lines(const bks_perf_code *code);
bool bks_jitdump_next_line(bks_jitdump_line_reader *lines, bks_jitdump_line *line);

#endif
