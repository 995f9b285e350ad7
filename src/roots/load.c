/* Making the stack map of ahead-of-time code live. A loaded image has no section table, so the
 * section is found in its file, or failing that by a search of its memory. */
#include "jit/jit.h"
#include "jit/sites.h"
#include "locate/own_file.h"
#include "os/file.h"
#include "os/lock.h"
#include "os/self.h"
#include "registry/writer.h"
#include "roots/discover.h"
#include "roots/file.h"
#include "roots/stack_map.h"
#include "roots/unloaded.h"

static bool is_loaded(const bks_file_map *found, size_t from, size_t to) {
    uint8_t chunk[1024];
    for (size_t size; from < to; from += size) {
        size = bks_min(to - from, sizeof chunk);
        if (bks_os_guarded_read(found->address + from, chunk, size) != BKS_OK ||
            memcmp(chunk, found->bytes.data + from, size) != 0)
            return false;
    }
    return true;
}

/* The file may have been replaced since it was loaded. Only relocated fields may differ. */
static bool matches(const bks_file_map *found, const bks_module *module) {
    if (!found->is_linked || found->arch != BKS_HOST_ARCH)
        return false;
    if (found->build_id.size && module->build_id_size)
        return found->build_id.size == module->build_id_size &&
               memcmp(found->build_id.data, module->build_id, module->build_id_size) == 0;
    size_t from = 0;
    for (size_t i = 0; i < found->section->function_count; i++) {
        if (!is_loaded(found, from, found->section->functions[i].field))
            return false;
        from = found->section->functions[i].field + sizeof(uint64_t);
    }
    return is_loaded(found, from, found->bytes.size);
}

static bks_status link_in(bks_map_section *section, const bks_module *module, bks_error *error) {
    if (bks_image_is_loaded(bks_pointer(bks_live.modules), module))
        return bks_fail(error, BKS_ERROR_OVERLAP, "its stack map is loaded already");
    BKS_TRY(bks_live_add(section, module, error));
    section->next = bks_live.modules;
    bks_atomic_store(&bks_live.modules, bks_address(section));
    return BKS_OK;
}

static void unload(bks_map_part *part) {
    bks_os_lock_writers();
    uint64_t *link = &bks_live.modules;
    while (*link != bks_address(part->section))
        link = &((bks_map_section *)bks_pointer(*link))->next;
    bks_atomic_store(link, part->section->next);
    bks_live_remove(part->section, true);
    bks_registry_collect();
    bks_os_unlock_writers();
    part->section = NULL;
}

/* Takes over found->section. */
static bks_status make_live(bks_stack_map *map, bks_file_map *found, const bks_module *module,
                            bks_error *error) {
    bks_map_section *section = found->section;
    map->is_live = true;
    BKS_TRY(bks_stack_map_adopt(map, &found->section, error));
    BKS_TRY(bks_jits_prepare(error));
    bks_os_lock_writers();
    bks_status status = link_in(section, module, error);
    bks_os_unlock_writers();
    if (status == BKS_OK)
        map->unload = unload;
    return status;
}

static bks_status read_file(bks_module *module, bks_span *file, bks_file_map *found,
                            bks_error *error) {
    if (!module->path && bks_own_file_prove(module, NULL) == BKS_ERROR_MISMATCH)
        return bks_fail(error, BKS_ERROR_MISMATCH, "the file is not the one that is loaded");
    if (!module->path)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "it has no file that can be read");
    BKS_TRY(bks_os_map_file(module->path, file, error));
    BKS_TRY(bks_file_map_read(*file, found, error));
    bks_file_map_place(found, module);
    if (!matches(found, module))
        return bks_fail(error, BKS_ERROR_MISMATCH, "the file is not the one that is loaded");
    return BKS_OK;
}

/* The file comes first, since it has the functions' names. */
static bks_status find_section(bks_module *module, bks_span *file, bks_file_map *found,
                               bks_error *error) {
    bks_status status = read_file(module, file, found, error);
    bool is_absent = status == BKS_ERROR_NOT_FOUND || status == BKS_ERROR_MISMATCH ||
                     status == BKS_ERROR_PERMISSION;
    if (is_absent && !found->section &&
        bks_discover_stack_map(module, true, &found->section, NULL) == BKS_OK)
        return BKS_OK;
    return status;
}

bks_status bks_stack_map_load(const void *address, bks_stack_map **map, bks_error *error) {
    bks_module module;
    if (bks_target_find_module(bks_target_self(), bks_address(address), &module) != BKS_OK ||
        (module.flags & BKS_MODULE_JIT))
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "%p lies in no executable or library", address);
    bks_span file = {0};
    bks_stack_map *made = bks_stack_map_create(BKS_HOST_ARCH);
    bks_file_map found = {.arch = BKS_HOST_ARCH};
    bks_status status =
        made ? find_section(&module, &file, &found, error) : bks_fail_no_memory(error);
    if (status == BKS_OK)
        status = make_live(made, &found, &module, error);
    if (status != BKS_OK)
        bks_error_prefix(error, "%s", module.name ? module.name : "the image");
    bks_file_map_deinit(&found);
    bks_os_unmap_file(file);
    return bks_stack_map_finish(made, status, map);
}
