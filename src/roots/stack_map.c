/* Building and destroying a bks_stack_map. */
#include "roots/stack_map.h"

#include <stdlib.h>

#include "arch/cpu.h"

bks_stack_map *bks_stack_map_create(bks_arch arch) {
    bks_stack_map *map = calloc(1, sizeof *map);
    if (map)
        map->arch = arch;
    return map;
}

/* A hostile file can give one huge name to many functions, so they share a budget. */
static size_t name_length(const bks_map_section *section, const char *name) {
    enum { ALL_NAMES = 1 << 28, ALWAYS_KEPT = 4095 };
    size_t share = bks_max(ALL_NAMES / section->function_count, ALWAYS_KEPT);
    return strnlen(name, bks_min(share, BKS_LONGEST_NAME));
}

static char *copy_names(bks_map_section *section) {
    size_t size = 1;
    for (size_t i = 0; i < section->function_count; i++)
        if (section->functions[i].view.name)
            size += name_length(section, section->functions[i].view.name) + 1;
    char *names = calloc(size, 1);
    char *next = names;
    for (size_t i = 0; names && i < section->function_count; i++) {
        bks_site_function *function = &section->functions[i].view;
        if (!function->name)
            continue;
        size_t length = name_length(section, function->name);
        function->name = memcpy(next, function->name, length);
        next += length + 1;
    }
    return names;
}

bks_status bks_stack_map_adopt(bks_stack_map *map, bks_map_section **taken, bks_error *error) {
    bks_map_section *section = *taken;
    *taken = NULL;
    bks_map_part *part = bks_write_zeros(&map->sections, sizeof *part);
    if (!part) {
        free(section);
        return bks_fail_no_memory(error);
    }
    *part = (bks_map_part){section, copy_names(section), map->site_count};
    map->site_count += section->record_count;
    if (!part->names || !bks_id_index_add(&map->ids, section))
        return bks_fail_no_memory(error);
    if (map->is_live)
        return BKS_OK;
    if (!bks_address_index_reserve(&map->addresses, section->record_count, NULL))
        return bks_fail_no_memory(error);
    bks_address_index_add(&map->addresses, section);
    return BKS_OK;
}

bks_status bks_stack_map_finish(bks_stack_map *map, bks_status status, bks_stack_map **result) {
    if (status == BKS_OK)
        *result = map;
    else
        bks_stack_map_destroy(map);
    return status;
}

bks_status bks_stack_map_parse(const void *section, size_t size, bks_arch arch, bks_stack_map **map,
                               bks_error *error) {
    if (!bks_cpu_for(arch, false))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%d is not a bks_arch", (int)arch);
    bks_stack_map *made = bks_stack_map_create(arch);
    if (!made)
        return bks_fail_no_memory(error);
    bks_map_section *parsed;
    bks_status status =
        bks_map_section_parse((bks_span){section, size}, arch, false, &parsed, error);
    if (status == BKS_OK)
        status = bks_stack_map_adopt(made, &parsed, error);
    return bks_stack_map_finish(made, status, map);
}

void bks_stack_map_destroy(bks_stack_map *map) {
    if (!map)
        return;
    size_t count;
    bks_map_part *parts = bks_stack_map_parts(map, &count);
    for (size_t i = 0; i < count; i++) {
        if (map->unload)
            map->unload(&parts[i]);
        free(parts[i].section);
        free(parts[i].names);
    }
    bks_writer_deinit(&map->sections);
    bks_map_deinit(&map->ids, NULL);
    free(bks_pointer(map->addresses.table));
    free(map);
}
