/* Reads a relocatable ELF or COFF object, for any CPU, whose sections someone has given addresses.
 *
 *     open -> set addresses -> place -> read source, read tables -> describe each run of code
 *
 * The object may be hostile. Nothing here touches the loaded code. */
#ifndef BKS_OBJECT_OBJECT_H
#define BKS_OBJECT_OBJECT_H

#include <backstair/object.h>

#include "arch/cpu.h"
#include "base/array.h"
#include "format/dwarf/cfi.h"
#include "format/dwarf/source.h"
#include "image/elf/symtab.h"
#include "image/pe/coff.h"

typedef struct bks_file_section {
    const char *name;
    bks_span bytes, relocations; /* empty if the file has none */
    uint64_t size, alignment;
    uint64_t address; /* 0 until it is known, or BKS_OBJECT_DISCARDED */
    bool is_code;     /* and not empty */
    bool is_loadable;
    bool is_writable; /* COFF alone says */
} bks_file_section;

/* Where a COFF symbol that lies in no section comes from. */
typedef enum bks_symbol_origin {
    BKS_SYMBOL_NOWHERE,
    BKS_SYMBOL_NEEDED,   /* from outside the object */
    BKS_SYMBOL_OPTIONAL, /* the same, or else it is 0 */
    BKS_SYMBOL_COMMON,   /* `size` bytes of zeros, which the loader provides */
    BKS_SYMBOL_ABSOLUTE
} bks_symbol_origin;

typedef struct bks_file_symbol {
    const char *name;
    bks_file_section *section; /* NULL unless the object defines it */
    uint64_t offset;
    uint64_t size;    /* UINT64_MAX if the format does not say */
    uint64_t address; /* of one that lies in no section, or 0 until that is known */
    bks_symbol_origin origin;
    bool is_function, is_source_file;
    bool is_global; /* COFF alone says */
    bool is_unique; /* global, and no other object may define it too */
} bks_file_symbol;

typedef struct bks_file_relocation {
    uint64_t offset, addend;
    size_t symbol;
    uint32_t type;
    const bks_relocation_kind *kind; /* NULL if we do not know the type */
} bks_file_relocation;

typedef struct bks_placed_section {
    uint64_t start;
    const bks_file_section *section;
} bks_placed_section;

typedef struct bks_code_run {
    uint64_t start, end;
} bks_code_run;

typedef struct bks_file_function {
    uint64_t start, size;
    const char *name;
} bks_file_function;

/* Start from {0}, and deinit after a failure too. It must not move. */
typedef struct bks_object_file {
    const struct bks_object_format *format;
    const bks_cpu *cpu;
    bks_span file; /* a copy */
    bks_elf elf;
    bks_symtab symtab;
    bks_coff coff;
    bks_file_section *sections;
    size_t section_count;
    bks_writer symbols; /* bks_file_symbol, by the format's index */
    const char *name;   /* of the source file, or NULL */
    bks_scratch scratch;

    /* The caller may set these three, as in bks_object_options. */
    uint64_t (*find_symbol)(void *context, const char *name);
    void *context;
    uint64_t image_base;

    /* Each list is in order of address. */
    bks_writer placed;    /* bks_placed_section */
    bks_writer runs;      /* bks_code_run */
    bks_writer functions; /* bks_file_function; disjoint */
    bks_source_map source;
    bks_cfi frames;  /* the relocated .eh_frame */
    bks_writer fdes; /* see frames.c */
    bks_writer win64_entries;
    struct bks_map_section *stack_map;
    bks_writer mapped_functions; /* see stack_map.c */
    /* A symbol or section that exceptions need and whose address is unknown, or NULL. The tables
     * then lack a personality routine. */
    const char *unresolved;
    uint64_t described; /* bytes in all parts so far */
} bks_object_file;

/* The description of some of the code, and what that points to. Start from {0}. */
typedef struct bks_object_part {
    bks_description description;
    bks_writer functions, lines, inlines, eh_frame, pdata, xdata, stack_map;
} bks_object_part;

/* Copies and parses the object. An ELF section starts with the address in its header. */
bks_status bks_object_file_open(bks_object_file *object, bks_span bytes, bks_error *error);
void bks_object_file_deinit(bks_object_file *object);

/* The first section with this name, or NULL. */
bks_file_section *bks_object_file_find(const bks_object_file *object, const char *name);

/* Checks the addresses, and lists the runs of code and the functions. Code without an address
 * counts as discarded. An ELF file's copy gets the addresses in its section headers. */
bks_status bks_object_file_place(bks_object_file *object, bks_error *error);

/* Lines and inlined calls, if the object has DWARF and no CodeView. */
bks_status bks_object_file_read_source(bks_object_file *object, bks_error *error);

/* Unwind tables and the stack map, or the map alone. */
bks_status bks_object_file_read_tables(bks_object_file *object, bks_error *error);
bks_status bks_object_file_read_stack_map(bks_object_file *object, bks_error *error);

/* Describes the code in `run` by whatever has been read. The part points into the object. */
bks_status bks_object_file_describe(bks_object_file *object, bks_code_run run,
                                    bks_object_part *part, bks_error *error);
void bks_object_part_deinit(bks_object_part *part);

/* Applies the relocations that we know to `bytes`, a copy of the section that counts as lying at
 * `address`. A symbol without an address counts as 0. */
void bks_object_file_relocate(bks_object_file *object, const bks_file_section *section,
                              uint64_t address, uint8_t *bytes);

/* A copy of the code in `run`, with its branches relocated as far as we can, or NULL if memory or
 * the budget for copies runs out. The loader may not have relocated its own yet. */
uint8_t *bks_object_file_code(bks_object_file *object, bks_code_run run);

/* A COFF file for bks_description.object, whose addresses count from `run`. NULL if memory or the
 * budget for copies runs out. */
const uint8_t *bks_object_file_coff_for(bks_object_file *object, bks_code_run run);

/* 0 if it is unknown. A section that is never loaded lies at 0, so a symbol there is an offset. */
uint64_t bks_file_symbol_address(const bks_file_symbol *symbol);

static inline bool bks_file_section_is_placed(const bks_file_section *section) {
    return section->address && section->address != BKS_OBJECT_DISCARDED;
}

#endif
