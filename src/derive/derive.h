/* Rows for every instruction of some functions, from their machine code and their bounds alone.
 * It allocates. For one PC, in a signal handler too, see path.h.
 *
 *     bks_derivation d;
 *     bks_derivation_init(&d, cpu, 0);
 *     bks_derivation_add(&d, address, code);    for each function, by rising address
 *     if (bks_derivation_run(&d))               then read each function's stretches
 *     bks_derivation_deinit(&d);
 *
 * A "function" may be a part of another that jumps to it with its frame in place, and may hold
 * further functions and data. */
#ifndef BKS_DERIVE_DERIVE_H
#define BKS_DERIVE_DERIVE_H

#include "arch/row.h"
#include "base/array.h"
#include "base/map.h"

enum {
    /* A linked frame's CFA counts from the frame pointer even where the SP would do. */
    BKS_DERIVE_PREFER_FRAME_POINTER = 1,
    /* The code is a JIT's: it has no compiler's cold parts, and its calls need not be aligned. */
    BKS_DERIVE_JIT = 2,
    /* The frame pointer is promised, so only code that is clearly a whole function gets rows: not
     * a block that runs in another's frame, nor padding that may yet be filled with code. */
    BKS_DERIVE_ONLY_CHAINS = 4
};

enum { BKS_LARGEST_DERIVED_FUNCTION = 1 << 24 };

/* Bytes of a function that share a row. It lasts until the next begins. */
typedef struct bks_stretch {
    uint32_t offset;
    uint32_t row; /* 0 if there is none; equal rows have equal numbers */
} bks_stretch;

typedef struct bks_derived_function {
    uint64_t start;
    bks_span code;
    /* If something that may be code has no row: static text that says why, and where it begins. */
    const char *problem;
    uint32_t problem_offset;

    /* The rest is the derivation's own. */
    uint32_t first_stretch, stretch_count, unknown_bytes;
    uint8_t basis;
} bks_derived_function;

typedef struct bks_derivation {
    const bks_cpu *cpu;
    unsigned flags;
    bks_writer functions, stretches, rows;
    bks_map row_numbers;
} bks_derivation;

void bks_derivation_init(bks_derivation *d, const bks_cpu *cpu, unsigned flags);
void bks_derivation_deinit(bks_derivation *d);

/* The code must outlive the run; its data is NULL if it cannot be read. A function that is empty or
 * overlaps the last is left out. */
void bks_derivation_add(bks_derivation *d, uint64_t start, bks_span code);

/* Takes time in proportion to the code's size. Returns false if memory runs out. */
bool bks_derivation_run(bks_derivation *d);

static inline size_t bks_derived_count(const bks_derivation *d) {
    return BKS_ITEM_COUNT(d->functions, bks_derived_function);
}

static inline bks_derived_function *bks_derived_at(const bks_derivation *d, size_t index) {
    return &BKS_ITEMS(d->functions, bks_derived_function)[index];
}

/* The function that holds `address`, or NULL. */
bks_derived_function *bks_derived_holding(const bks_derivation *d, uint64_t address);

/* Gives the function's stretch at `index`, below its `stretch_count`: its bounds in row->start and
 * row->end, and its rules if the result is true. */
bool bks_derived_row(const bks_derivation *d, const bks_derived_function *function, size_t index,
                     bks_row *row);

/* Which of the function's stretches holds `address`. */
size_t bks_derived_stretch_at(const bks_derivation *d, const bks_derived_function *function,
                              uint64_t address);

#endif
