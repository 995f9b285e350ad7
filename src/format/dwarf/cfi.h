/* DWARF call frame information: .eh_frame, its header and .debug_frame.
 * Everything here is signal-safe, but for bks_cfi_build_header(). A fault's `where` is an offset
 * in the section. */
#ifndef BKS_FORMAT_DWARF_CFI_H
#define BKS_FORMAT_DWARF_CFI_H

#include "arch/row.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/writer.h"

enum {
    BKS_CFI_MAX_ENTRY_SIZE = 1 << 24,
    BKS_CFI_MAX_CIE_SIZE = 4096, /* small, since it is read again for each FDE */
    BKS_CFI_MAX_REMEMBERED = 64  /* states that stay remembered while a later one is restored */
};

/* Where to look when the FDE that a header gives does not cover the PC. */
enum {
    BKS_CFI_NEARBY_ENTRIES = 128, /* before it in the header */
    BKS_CFI_NEARBY_BYTES = 512,   /* around it in the section */
    BKS_CFI_MAX_RESCAN = 1 << 26  /* bytes from the section's start, if it is empty */
};

typedef struct bks_cfi {
    const bks_cpu *cpu;
    const bks_memory *memory; /* may be NULL if the section has data */
    bks_section section;
    bool is_debug_frame;
    uint64_t bias; /* added to .debug_frame's addresses */
    /* For DW_EH_PE_textrel and _datarel. Both ABIs leave them 0, but a JIT may not. */
    uint64_t text_base, data_base;
} bks_cfi;

typedef struct bks_cie {
    uint64_t offset;
    uint64_t code_alignment;
    int64_t data_alignment;
    uint64_t return_column;
    uint64_t personality; /* or, if its encoding is indirect, the address of a pointer to it */
    bks_span program;
    uint64_t program_offset;
    uint8_t fde_encoding, lsda_encoding, personality_encoding;
    bool has_augmentation_data, is_signal_frame, signs_with_b_key;
} bks_cie;

typedef struct bks_fde {
    bks_cie cie;
    uint64_t offset;
    uint64_t start, end;
    uint64_t lsda; /* like bks_cie.personality */
    bks_span program;
    uint64_t program_offset;
} bks_fde;

/* What relative pointers count from. `here` is the address of the reader's first byte. */
typedef struct bks_pointer_bases {
    uint64_t here, text, data, function;
} bks_pointer_bases;

/* Reads a pointer without following DW_EH_PE_indirect. An unknown encoding fails the reader. */
uint64_t bks_read_encoded(bks_reader *reader, uint8_t encoding, const bks_pointer_bases *bases);

/* The size of a fixed-width encoding, or 0. */
size_t bks_encoded_size(uint8_t encoding);

/* Reads a code address in `fde`'s encoding from a reader that begins at `offset` in the section. */
uint64_t bks_cfi_read_address(const bks_cfi *cfi, const bks_fde *fde, bks_reader *reader,
                              uint64_t offset);

bks_status bks_cfi_cie_at(const bks_cfi *cfi, uint64_t offset, bks_cie *cie, bks_fault *fault);
bks_status bks_cfi_fde_at(const bks_cfi *cfi, uint64_t offset, bks_fde *fde, bks_fault *fault);

/* Parses the first FDE at or after *offset, and moves *offset past it. Gives BKS_END at the end. */
bks_status bks_cfi_next_fde(const bks_cfi *cfi, uint64_t *offset, bks_fde *fde, bks_fault *fault);

/* The address of the .eh_frame that an .eh_frame_hdr indexes. */
bks_status bks_cfi_header_target(const bks_section *header, const bks_memory *memory,
                                 uint64_t *address, bks_fault *fault);

/* Searches through `header` if it holds a table, and else from the start of the section. Gives
 * BKS_ERROR_NOT_FOUND if no FDE covers `pc`. */
bks_status bks_cfi_find_fde(const bks_cfi *cfi, const bks_section *header, uint64_t pc,
                            bks_fde *fde, bks_fault *fault);

/* The row at `pc`, which `fde` covers. The next row begins at row->end. */
bks_status bks_cfi_row(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc, bks_row *row,
                       bks_fault *fault);

/* The DW_CFA_GNU_args_size in force at `pc`. As in libgcc, it is no part of a remembered state. */
bks_status bks_cfi_pushed_arguments(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc,
                                    uint64_t *size, bks_fault *fault);

/* Runs every instruction of `fde` to see that it is valid. */
bks_status bks_cfi_check(const bks_cfi *cfi, const bks_fde *fde, bks_fault *fault);

/* Writes an .eh_frame_hdr for the section into an empty writer. It holds absolute addresses, so it
 * is valid wherever it lies. */
bks_status bks_cfi_build_header(const bks_cfi *cfi, bks_writer *header, bks_fault *fault);

/* Makes the addresses in such a header count from the one that it is searched at. */
void bks_cfi_make_header_relative(bks_writer *header);

/* Appends the .eh_frame_hdr that a linker would write, to lie at `address`. Other tools take no
 * other form. The code and the section must be within 2 GiB of it. Not signal-safe. */
void bks_cfi_write_linker_header(const bks_cfi *cfi, uint64_t address, bks_writer *out);

#endif
