/* Writes a DLL that has a fixed base, and no entry point, imports or relocations. */
#ifndef BKS_IMAGE_PE_DLL_WRITER_H
#define BKS_IMAGE_PE_DLL_WRITER_H

#include "base/writer.h"
#include "image/pe/layout.h"

/* The section of tables in a DLL that backs a JIT region. */
#define BKS_DLL_TABLES_SECTION ".bksjit"

enum { BKS_DLL_MAX_SECTIONS = 4 };

typedef struct bks_dll_section {
    const char *name; /* at most 8 bytes */
    uint32_t rva, size, flags;
    bks_span bytes; /* zeros follow them */
    size_t offset;  /* the writer sets it to where they lie in the file */
} bks_dll_section;

/* The first section's RVA equals `alignment`, and each other one follows its predecessor. */
typedef struct bks_dll_headers {
    uint64_t base;
    uint32_t alignment, timestamp;
    bks_pe_directory function_table;
    uint32_t debug_entry; /* the RVA of a bks_pe_debug_entry, whose file offset is filled in */
    bks_dll_section sections[BKS_DLL_MAX_SECTIONS];
    size_t section_count;
} bks_dll_headers;

/* `out` is empty. */
void bks_dll_write(bks_dll_headers *dll, bks_writer *out);

/* Changes a word in the written file, if a section's bytes hold it. */
void bks_dll_patch(const bks_dll_headers *dll, bks_writer *file, uint64_t rva, uint32_t value);

#endif
