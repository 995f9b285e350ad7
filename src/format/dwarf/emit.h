/* Writes .eh_frame. Check the output's `failed` at the end. */
#ifndef BKS_FORMAT_DWARF_EMIT_H
#define BKS_FORMAT_DWARF_EMIT_H

#include "format/dwarf/cfi.h"

/* Pointers are absolute, so the bytes are valid wherever they lie. With an `address` for the
 * output's first byte, code addresses are relative and 32 bits wide instead, and personality
 * routines are left out: that form is for files that are loaded at another address. */
typedef struct bks_eh_writer {
    bks_writer *out;
    uint64_t address;
    bks_cie cie;           /* the last one written, which the next FDE may share */
    size_t program_offset; /* of that CIE, in `out` */
    size_t fde_offset;
    bool has_cie;
    uint8_t entry_program[5]; /* of the CIE for rows */
} bks_eh_writer;

/* Writes all but the FDE's program, which the caller appends to `out`. */
void bks_eh_begin_fde(bks_eh_writer *writer, const bks_fde *fde);
void bks_eh_end_fde(bks_eh_writer *writer);

/* Writes an FDE's program from its rows. */
typedef struct bks_row_writer {
    bks_eh_writer *writer;
    const bks_cpu *cpu;
    uint64_t location, wanted; /* the program's address, and that of the row in hand */
    bks_row row;               /* what the program says so far */
} bks_row_writer;

/* In place of bks_eh_begin_fde(). `fde` gives the bounds, and any personality, LSDA and key. The
 * program begins with the row of a function's entry. */
void bks_eh_begin_rows(bks_row_writer *w, bks_eh_writer *writer, const bks_cpu *cpu, bks_fde *fde);

/* Rows come by rising start. A rule is UNDEFINED, AT_CFA, AT_REGISTER or a plain REGISTER. */
void bks_eh_write_row(bks_row_writer *w, const bks_row *row);

/* Copies an FDE that bks_cfi_check() has passed. */
void bks_eh_copy_fde(bks_eh_writer *writer, const bks_cfi *cfi, const bks_fde *fde);

/* The same for each FDE of a section that covers any code. */
void bks_eh_copy_all(bks_eh_writer *writer, const bks_cfi *cfi);

/* Writes the terminator, unless nothing came before it. */
void bks_eh_finish(bks_eh_writer *writer);

#endif
