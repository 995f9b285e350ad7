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
} bks_eh_writer;

/* Writes all but the FDE's program, which the caller appends to `out`. */
void bks_eh_begin_fde(bks_eh_writer *writer, const bks_fde *fde);
void bks_eh_end_fde(bks_eh_writer *writer);

/* Copies an FDE that bks_cfi_check() has passed. */
void bks_eh_copy_fde(bks_eh_writer *writer, const bks_cfi *cfi, const bks_fde *fde);

/* The same for each FDE of a section that covers any code. */
void bks_eh_copy_all(bks_eh_writer *writer, const bks_cfi *cfi);

/* Writes the terminator, unless nothing came before it. */
void bks_eh_finish(bks_eh_writer *writer);

#endif
