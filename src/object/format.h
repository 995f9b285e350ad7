/* What the files of src/object share. */
#ifndef BKS_OBJECT_FORMAT_H
#define BKS_OBJECT_FORMAT_H

#include "object/object.h"

typedef struct bks_object_format {
    /* Fills in the CPU, the sections and the symbols. */
    bks_status (*parse)(bks_object_file *object, bks_error *error);
    /* Returns false past the last one. */
    bool (*relocation_at)(const bks_object_file *object, const bks_file_section *section,
                          size_t index, bks_file_relocation *relocation);
    void (*store_addresses)(bks_object_file *object); /* optional */
    bks_status (*read_unwind_tables)(bks_object_file *object, bks_error *error);
} bks_object_format;

extern const bks_object_format bks_elf_object_format, bks_coff_object_format;

/* Makes room for zeroed sections. */
bks_status bks_object_file_add_sections(bks_object_file *object, size_t count, bks_error *error);

/* Counts bytes against what one object may be described in. Returns false if they are too many. */
bool bks_object_file_spend(bks_object_file *object, uint64_t size);

/* A relocation that must be understood. */
typedef struct bks_file_reference {
    uint64_t offset;
    const bks_file_symbol *symbol;
    uint64_t addend;
    uint64_t target; /* or 0 if its address is unknown */
    const bks_relocation_kind *kind;
} bks_file_reference;

/* Fills in a field that will lie at `place`. `target` includes the addend. */
void bks_relocation_apply(const bks_relocation_kind *kind, uint64_t target, uint64_t place,
                          uint8_t *field);

/* Appends the section's references in order of offset, or says what is wrong with one. Only the
 * symbols of the object itself have targets. */
bks_status bks_object_file_references(bks_object_file *object, const bks_file_section *section,
                                      bks_writer *references, bks_error *error);

/* The same for a table, with the targets that find_symbol knows. */
bks_status bks_object_file_table_references(bks_object_file *object,
                                            const bks_file_section *section, bks_writer *references,
                                            bks_error *error);

/* The first reference within these offsets, or NULL. */
const bks_file_reference *bks_reference_within(const bks_writer *references, uint64_t start,
                                               uint64_t end);

/* For a message: the symbol's name, or its section's. */
const char *bks_reference_name(const bks_file_reference *reference);

/* A relocated copy of a section, in the object's scratch. Empty if memory runs out. */
bks_span bks_object_file_copy(bks_object_file *object, const bks_file_section *section,
                              uint64_t address);

/* How many items of a sorted list start below `address`. */
static inline size_t bks_count_below(const bks_writer *list, size_t item_size, uint64_t address) {
    return address ? bks_count_at_or_below(list, item_size, address - 1) : 0;
}

bks_status bks_object_read_frames(bks_object_file *object, bks_error *error);
void bks_object_describe_frames(const bks_object_file *object, bks_code_run run,
                                bks_object_part *part);

bks_status bks_object_read_win64(bks_object_file *object, bks_error *error);
bks_status bks_object_describe_win64(const bks_object_file *object, bks_code_run run,
                                     bks_object_part *part, bks_error *error);

bks_status bks_object_describe_stack_map(bks_object_file *object, bks_code_run run,
                                         bks_object_part *part, bks_error *error);

#endif
