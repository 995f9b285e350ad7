/* A checked view of a 64-bit little-endian ELF file in memory. */
#ifndef BKS_IMAGE_ELF_ELF_H
#define BKS_IMAGE_ELF_ELF_H

#include <backstair/target.h>

#include "base/error.h"
#include "base/reader.h"
#include "image/elf/layout.h"

typedef struct bks_elf {
    bks_span file;
    bks_elf_header header;
    size_t segment_count, section_count;
    bks_span section_names;
} bks_elf;

bool bks_is_elf(bks_span file);

/* For a file that cannot be mapped: what bks_elf_parse() asks of a header that has the magic. */
bks_status bks_elf_check_header(const bks_elf_header *header, bks_error *error);

/* For bytes that were read from memory: whether they are such a header, and whether they are that
 * of a program or library for `machine`. */
bool bks_elf_is_supported(const bks_elf_header *header);
bool bks_elf_is_loadable(const bks_elf_header *header, uint16_t machine);

/* The segment table must be whole. A section table that lies outside `file`, as it does in a
 * loaded image or a cut core, counts as empty. */
bks_status bks_elf_parse(bks_span file, bks_elf *elf, bks_error *error);

/* Takes the header unchecked, and gives access to such segments as `file` holds. Signal-safe. */
bool bks_elf_peek(bks_span file, bks_elf *elf);

/* bks_elf_parse() without a message, for a walk of this process. */
bool bks_elf_view(bks_span file, bks_elf *elf);

/* These return false past the last one. */
bool bks_elf_segment_at(const bks_elf *elf, size_t index, bks_elf_segment *segment);
bool bks_elf_section_at(const bks_elf *elf, size_t index, bks_elf_section *section);

bool bks_elf_find_segment(const bks_elf *elf, uint32_t type, bks_elf_segment *segment);
bool bks_elf_find_section(const bks_elf *elf, const char *name, bks_elf_section *section);

/* The link-time address of the ELF header. */
uint64_t bks_elf_link_address(const bks_elf *elf);

/* "" if the name is broken. */
const char *bks_elf_section_name(const bks_elf *elf, const bks_elf_section *section);

/* Returns false if the bytes are not in the file. */
bool bks_elf_section_bytes(const bks_elf *elf, const bks_elf_section *section, bks_span *bytes);

/* Empty if there is none. */
bks_span bks_elf_build_id(const bks_elf *elf);

/* Whether the file is the module's, as far as build IDs tell. Signal-safe. */
bool bks_elf_matches(const bks_elf *elf, const bks_module *module);

/* A name such as "RISC-V" for a message that refuses the machine, or NULL. */
const char *bks_elf_machine_name(uint16_t machine);

#endif
