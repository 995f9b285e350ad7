/* Hand-made CFI and a made-up target to run it in. */
#ifndef BKS_TESTS_FORMAT_CFI_BUILDER_H
#define BKS_TESTS_FORMAT_CFI_BUILDER_H

#include <backstair/unwind.h>

#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"

enum { CODE = 0x1000, CODE_SIZE = 0x100, TABLE = 0x2000, STACK = 0x8000, STACK_WORDS = 64 };

#define BYTES(...) ((bks_span){(const uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})})

typedef struct table_form {
    uint8_t encoding, version;
    bool is_64_bit, is_debug_frame, is_signal;
} table_form;

/* One CIE with x86-64's usual first row, and one FDE for all of the code. */
void build_table(table_form form, bks_span program, bks_writer *table);

/* Its stack holds 0x500 + n in word n, and the table is read through the accessor. */
typedef struct toy {
    bks_writer table;
    bool is_debug_frame;
    uint64_t stack[STACK_WORDS];
    bks_target *target;
} toy;

void toy_init(toy *self, table_form form, bks_span program);
void toy_deinit(toy *self);

/* Register n holds 0x100 * n, but rbp points to word 8 and the SP to word 0. */
void toy_cursor(toy *self, uint64_t offset, bks_cursor *cursor);

#endif
