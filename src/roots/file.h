/* The stack map in an object or a linked file. */
#ifndef BKS_ROOTS_FILE_H
#define BKS_ROOTS_FILE_H

#include "base/map.h"
#include "format/stackmap/section.h"

/* Start from {0}, and deinit after a failure too. The names point into the file or into `names`. */
typedef struct bks_file_map {
    bks_map_section *section; /* its functions have link-time addresses, or 0 in an object */
    bks_arch arch;
    bool is_linked;
    bks_span bytes;      /* the section as the file holds it */
    uint64_t address;    /* where it is linked */
    uint64_t image_base; /* what bks_module.base is when the file is loaded where it was linked */
    bks_span build_id;
    bks_map symbols; /* the readers' own: from a place to 1 + a symbol's index */
    char *names;
} bks_file_map;

void bks_file_map_deinit(bks_file_map *found);

/* Tells ELF, PE, COFF, Mach-O and a raw section for `found->arch` apart. It gives
 * BKS_ERROR_NOT_FOUND if the file has no stack map. An error's offset counts from the section. */
bks_status bks_file_map_read(bks_span file, bks_file_map *found, bks_error *error);

bks_status bks_file_map_read_elf(bks_span file, bks_file_map *found, bks_error *error);
bks_status bks_file_map_read_coff(bks_span file, bks_file_map *found, bks_error *error);
bks_status bks_file_map_read_macho(bks_span file, bks_file_map *found, bks_error *error);

/* For those three. */
bks_status bks_file_map_missing(bks_error *error);
bks_status bks_file_map_parse(bks_file_map *found, bool bytes_are_whole, bks_error *error);

/* Remembers the first symbol at a place. Returns false if memory runs out. */
static inline bool bks_file_map_note(bks_file_map *found, uint64_t place, size_t index) {
    return bks_map_get(&found->symbols, place) ||
           bks_map_put(&found->symbols, place, bks_pointer(index + 1));
}

/* The symbol's index, or one that is past any table. */
static inline size_t bks_file_map_symbol(const bks_file_map *found, uint64_t place) {
    return (uint32_t)(bks_address(bks_map_get(&found->symbols, place)) - 1);
}

/* Moves the functions of a linked file to where `module` has them. */
void bks_file_map_place(bks_file_map *found, const bks_module *module);

#endif
