/* Gathering the stack maps of a target. */
#include <stdlib.h>

#include "jit/sites.h"
#include "os/file.h"
#include "roots/file.h"
#include "roots/stack_map.h"

enum { LARGEST_SECTION = 1 << 30 };

typedef struct gathering {
    bks_target *target;
    bks_stack_map *map;
    bks_error *error;
} gathering;

static bks_status read_part(const gathering *g, const bks_section *bytes, uint64_t offset,
                            void *buffer, size_t length) {
    bks_status status = bks_target_read(g->target, bytes->address + offset, buffer, length);
    return status == BKS_OK
               ? status
               : bks_fail(g->error, status, "cannot read the stack map at 0x%" PRIx64 ": %s",
                          bytes->address, bks_status_name(status));
}

static bks_status parse_section(const gathering *g, const bks_section *bytes,
                                bks_map_section **section) {
    if (bytes->data)
        return bks_map_section_parse((bks_span){bytes->data, bytes->size}, g->map->arch, true,
                                     section, g->error);
    if (bytes->size > LARGEST_SECTION)
        return bks_fail(g->error, BKS_ERROR_LIMIT, "the stack map is over 1 GiB");
    /* A damaged size should fail before it costs memory. */
    uint8_t last;
    BKS_TRY(read_part(g, bytes, bytes->size - 1, &last, 1));
    uint8_t *copy = malloc(bytes->size);
    if (!copy)
        return bks_fail_no_memory(g->error);
    bks_status status = read_part(g, bytes, 0, copy, bytes->size);
    if (status == BKS_OK)
        status = bks_map_section_parse((bks_span){copy, bytes->size}, g->map->arch, true, section,
                                       g->error);
    free(copy);
    return status;
}

/* Gives BKS_END if the file is unreadable or has no stack map. */
static bks_status gather_from_file(const gathering *g, const bks_module *module) {
    bks_span file;
    bks_error cause;
    if (bks_os_map_file(module->path, &file, &cause) != BKS_OK)
        return bks_is_host_failure(&cause) ? (*g->error = cause).status : BKS_END;
    bks_file_map found = {.arch = g->map->arch};
    bks_status status = bks_file_map_read(file, &found, &cause);
    if (status != BKS_ERROR_NO_MEMORY &&
        (!found.is_linked || !found.bytes.size || found.arch != g->map->arch)) {
        status = BKS_END;
    } else if (status == BKS_OK) {
        bks_file_map_place(&found, module);
        status = bks_stack_map_adopt(g->map, &found.section, g->error);
    } else {
        *g->error = cause;
        bks_error_prefix(g->error, "%s", module->path);
    }
    bks_file_map_deinit(&found);
    bks_os_unmap_file(file);
    return status;
}

static bks_status gather(void *context, const bks_module *module) {
    const gathering *g = context;
    const bks_section *bytes = &module->sections[BKS_SECTION_STACK_MAP];
    /* The file has the names, and addresses that no other module's definitions have replaced. */
    bool has_file = module->path && !(module->flags & BKS_MODULE_JIT);
    bks_status status = has_file ? gather_from_file(g, module) : BKS_END;
    if (status != BKS_END || !bytes->size)
        return status == BKS_END ? BKS_OK : status;
    bks_map_section *section;
    status = parse_section(g, bytes, &section);
    if (status != BKS_OK) {
        bks_error_prefix(g->error, "%s (0x%" PRIx64 ")", module->name ? module->name : "code",
                         module->start);
        return status;
    }
    const bks_section *record = &module->sections[BKS_SECTION_REGION];
    if (record->data)
        bks_sites_name(section, (bks_span){record->data, record->size});
    return bks_stack_map_adopt(g->map, &section, g->error);
}

bks_status bks_stack_map_open_target(bks_target *target, bks_stack_map **map, bks_error *error) {
    bks_error cause = {.status = BKS_OK};
    gathering g = {target, bks_stack_map_create(bks_target_arch(target)), &cause};
    if (!g.map)
        return bks_fail_no_memory(error);
    bks_status status = bks_target_each_module(target, gather, &g, error);
    if (status == BKS_OK)
        status = bks_target_each_region(target, gather, &g, error);
    if (status != BKS_OK && cause.status != BKS_OK && error)
        *error = cause;
    return bks_stack_map_finish(g.map, status, map);
}
