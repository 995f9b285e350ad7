/* What the kinds of file behind a bks_tables share. */
#ifndef BKS_TABLES_TABLES_H
#define BKS_TABLES_TABLES_H

#include <backstair/tables.h>

#include "base/writer.h"
#include "derive/derive.h"
#include "format/dwarf/cfi.h"
#include "format/win64/win64.h"
#include "image/elf/elf.h"
#include "image/pe/pe.h"

typedef struct bks_elf_tables {
    bks_cfi sections[2]; /* .eh_frame and .debug_frame */
    size_t section;
    uint64_t offset;
    bks_fde fde;
} bks_elf_tables;

typedef struct bks_pe_tables {
    bks_pe pe;
    bks_module module;
    bks_memory memory;
    size_t index;
    bks_win64_entry entry;
} bks_pe_tables;

typedef struct bks_ia64_tables {
    bks_module module;
    size_t next_index;
    const uint8_t *printed; /* the records whose text is at hand */
    uint64_t replayed;
} bks_ia64_tables;

/* Each `next` and `find` sets the public row's table and entry, and decodes `row`. */
struct bks_tables {
    bks_span mapping;
    void *unpacked; /* a section that is compressed in the file */
    const bks_cpu *cpu;
    uint64_t rva_base, rva_limit; /* an address below the limit counts from the base */
    bks_status (*next)(bks_tables *tables, bks_row *row, bks_error *error);
    bks_status (*find)(bks_tables *tables, uint64_t address, bks_row *row, bks_error *error);
    uint64_t pc, end; /* what is left to list of the entry in hand */
    union {
        bks_elf_tables elf;
        bks_pe_tables pe;
        bks_ia64_tables ia64;
    };
    bks_writer records; /* the text of shown.records */
    bks_derivation derived;
    size_t function, stretch; /* the next of its rows to list */
    bks_table_row shown;
    bks_table_rule rules[BKS_SLOT_COUNT];
};

/* bks_tables_open() for bytes that outlive the result. */
bks_status bks_tables_parse(bks_span file, bool derives, bks_tables **tables, bks_error *error);

bks_status bks_tables_init_elf(bks_tables *tables, bks_span file, bks_error *error);
bks_status bks_tables_init_pe(bks_tables *tables, bks_span file, bks_error *error);

/* Gives BKS_END for another CPU's file. */
bks_status bks_tables_init_ia64(bks_tables *tables, const bks_elf *elf, bks_error *error);
/* Makes tables of either kind give the rows of the file's code in place of their own. */
bks_status bks_tables_derive(bks_tables *tables, bks_span file, bks_error *error);

static inline void bks_tables_show_entry(bks_tables *tables, const char *table, uint64_t start,
                                         uint64_t end) {
    tables->shown = (bks_table_row){.table = table, .entry_start = start, .entry_end = end};
}

#endif
