/* What a bks_stack_map holds. */
#ifndef BKS_ROOTS_STACK_MAP_H
#define BKS_ROOTS_STACK_MAP_H

#include "base/writer.h"
#include "format/stackmap/index.h"

typedef struct bks_map_part {
    bks_map_section *section;
    char *names; /* the storage of its functions' names */
    size_t first_site;
} bks_map_part;

struct bks_stack_map {
    bks_arch arch;
    bks_writer sections; /* of bks_map_part */
    size_t site_count;
    bks_map ids;
    bks_address_index addresses;
    bool is_live;                       /* its one section is in bks_live's address index instead */
    void (*unload)(bks_map_part *part); /* set once it is there */
};

/* An empty map, or NULL. */
bks_stack_map *bks_stack_map_create(bks_arch arch);

/* Indexes *taken, and copies its functions' names. The map owns it, on failure too. */
bks_status bks_stack_map_adopt(bks_stack_map *map, bks_map_section **taken, bks_error *error);

/* Ends the building of `map`: it becomes *result if `status` is BKS_OK, or else is destroyed. */
bks_status bks_stack_map_finish(bks_stack_map *map, bks_status status, bks_stack_map **result);

static inline bks_map_part *bks_stack_map_parts(const bks_stack_map *map, size_t *count) {
    *count = map->sections.size / sizeof(bks_map_part);
    return (bks_map_part *)map->sections.data;
}

#endif
