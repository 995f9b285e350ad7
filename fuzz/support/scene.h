/* A made-up target with one module, for the fuzz targets of unwind tables.
 *
 * The input is a fuzz_setup and then up to five parts: code, three tables and the top of a stack.
 * Part n lies at (n + 1) * FUZZ_SPACING. The rest of the stack holds addresses of code and of
 * higher words, so that most walks go on for some frames. */
#ifndef BKS_FUZZ_SUPPORT_SCENE_H
#define BKS_FUZZ_SUPPORT_SCENE_H

#include <backstair/unwind.h>

#include "arch/row.h"
#include "base/memory.h"
#include "support/fuzz.h"

enum { FUZZ_CODE, FUZZ_TABLE_1, FUZZ_TABLE_2, FUZZ_TABLE_3, FUZZ_STACK, FUZZ_PART_COUNT };
enum { FUZZ_SPACING = 0x10000 };

enum {
    FUZZ_AARCH64 = 1,
    FUZZ_GUESS = 2,
    FUZZ_RETURN_ADDRESS = 4,
    FUZZ_FRAME_POINTERS = 8,
    FUZZ_JIT = 16,
    FUZZ_FILE_MISSING = 32
};

typedef struct fuzz_setup {
    uint8_t flags;   /* FUZZ_* */
    uint8_t variant; /* the target's own */
    uint16_t pc;     /* from the start of the code */
    uint32_t unused;
    uint64_t shift; /* moves everything, even across the end of the address space */
} fuzz_setup;

typedef struct fuzz_scene {
    fuzz_setup setup;
    bks_span parts[FUZZ_PART_COUNT];
    bks_module module; /* without tables at first */
    bks_memory memory;
    const bks_cpu *cpu;
    bks_target *target;
} fuzz_scene;

/* `kind` is a CPU, or NULL to have the input choose a Linux one. */
void fuzz_scene_init(fuzz_scene *scene, bks_span input, const bks_cpu *kind);
void fuzz_scene_deinit(fuzz_scene *scene);

uint64_t fuzz_scene_address(const fuzz_scene *scene, unsigned part);
bks_section fuzz_scene_section(const fuzz_scene *scene, unsigned part);

/* Every register is known, and points into the stack. */
void fuzz_scene_cursor(const fuzz_scene *scene, uint64_t pc, bks_cursor *cursor);

/* Walks from `pc` twice, the second time with the module's tables read from the target's memory.
 * The two must agree. */
void fuzz_scene_walk(fuzz_scene *scene, uint64_t pc);

void fuzz_add_scene_seed(fuzz_setup setup, const bks_span parts[FUZZ_PART_COUNT]);

/* Checks the contract of each step, and returns a hash of the frames and of why they ended. */
uint64_t fuzz_walk(bks_cursor *cursor);

/* Checks that the evaluator can run the row, and that it holds at `pc`. */
void fuzz_check_row(const bks_row *row, uint64_t pc);
bool fuzz_rows_agree(const bks_row *a, const bks_row *b);

#endif
