/* Finds where an image keeps other people's lists of code. Signal-safe if the memory is. */
#ifndef BKS_SPACE_SOURCES_LIST_SITES_H
#define BKS_SPACE_SOURCES_LIST_SITES_H

#include "base/list_site.h"
#include "image/elf/loaded.h"

enum { BKS_MAX_LIST_SITES = 16 };

/* Start from {0}. A site that is there already, or past the limit, is left out. */
typedef struct bks_list_sites {
    size_t count;
    bks_list_site all[BKS_MAX_LIST_SITES];
} bks_list_sites;

void bks_add_site(bks_list_sites *sites, bks_list_kind kind, uint64_t address, uint64_t size);

/* By what the image exports, which survives stripping. */
void bks_add_exported_sites(bks_list_sites *sites, const bks_loaded_elf *image);

/* By its file's full symbol table, for what is linked statically. */
void bks_add_private_sites(bks_list_sites *sites, const bks_elf *file, uint64_t bias);

/* The list of function tables in the ntdll.dll at `base`. */
bool bks_find_function_table_list(const bks_memory *memory, uint64_t base, bks_list_site *site);

#endif
