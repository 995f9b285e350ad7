#include "roots/unloaded.h"

#include <stdlib.h>

#include "base/atomic.h"
#include "locate/own_file.h"
#include "os/file.h"
#include "os/self.h"
#include "roots/discover.h"
#include "roots/file.h"

enum { MAX_REMEMBERED = 1024, PROBES = 8 };

/* The keys of images that have no statepoints, so that each file is read once. */
static uint64_t without_statepoints[MAX_REMEMBERED];

/* Another library may take the place of one that was unloaded. */
static uint64_t key_of(const bks_module *module) {
    uint64_t load = 0;
    (void)bks_os_image_identity(module->start, &load);
    const char *path = module->path ? module->path : "";
    const uint64_t parts[] = {load, module->start, module->end,
                              module->build_id_size
                                  ? bks_hash_bytes(module->build_id, module->build_id_size)
                                  : bks_hash_bytes(path, strlen(path))};
    return bks_hash_bytes(parts, sizeof parts) | BKS_BIT(63);
}

/* The word that holds the key, or else one that it may take. */
static uint64_t *place_of(uint64_t key) {
    for (size_t i = 0; i < PROBES; i++) {
        uint64_t *place = &without_statepoints[(key + i) % MAX_REMEMBERED];
        uint64_t held = bks_atomic_load(place);
        if (held == key || !held)
            return place;
    }
    return &without_statepoints[key % MAX_REMEMBERED];
}

/* These give BKS_OK if there are statepoints, and BKS_END if there are none. */
static bks_status judge(const bks_map_section *section) {
    for (size_t i = 0; i < section->function_count; i++)
        if (section->functions[i].has_statepoints)
            return BKS_OK;
    return BKS_END;
}

static bks_status search_memory(const bks_module *module, bool is_thorough, bks_error *error) {
    bks_map_section *section;
    BKS_TRY(bks_discover_stack_map(module, is_thorough, &section, error));
    bks_status status = judge(section);
    free(section);
    return status;
}

/* A file may lack its section table, or its linker may have put the map into another section. */
static bks_status find_statepoints(bks_module *module, bks_error *error) {
    bks_span file;
    if (bks_own_file_prove(module, NULL) != BKS_OK || !module->path ||
        bks_os_map_file(module->path, &file, NULL) != BKS_OK)
        return search_memory(module, true, error);
    bks_file_map found = {.arch = BKS_HOST_ARCH};
    bks_status status = bks_file_map_read(file, &found, error);
    if (status == BKS_OK)
        status = judge(found.section);
    else if (status == BKS_ERROR_NOT_FOUND && BKS_HOST_IS_WINDOWS)
        status = BKS_END;
    else if (status != BKS_ERROR_NO_MEMORY && !found.bytes.size)
        status = search_memory(module, status != BKS_ERROR_NOT_FOUND, error);
    bks_file_map_deinit(&found);
    bks_os_unmap_file(file);
    return status;
}

static bks_status check_image(bks_module *module, bks_error *error) {
    uint64_t key = key_of(module);
    uint64_t *place = place_of(key);
    if (bks_atomic_load(place) == key)
        return BKS_OK;
    bks_status status = find_statepoints(module, error);
    if (status == BKS_END) {
        bks_atomic_store(place, key);
        return BKS_OK;
    }
    if (status == BKS_OK)
        return bks_fail(error, BKS_ERROR_UNAVAILABLE,
                        "%s has statepoints, whose roots would be missed; call "
                        "bks_stack_map_load() for it first",
                        module->name);
    bks_error_prefix(error, "%s", module->name);
    return status;
}

bool bks_image_is_loaded(const bks_map_section *loaded, const bks_module *module) {
    for (; loaded; loaded = bks_pointer(bks_atomic_load(&loaded->next)))
        if (loaded->record_count && loaded->records->view.address >= module->start &&
            loaded->records->view.address < module->end)
            return true;
    return false;
}

/* A walk crosses code that nobody has described only if it is a stub, which has no roots. */
static bks_status check_other_code(uint64_t address, bks_error *error) {
    bks_module module;
    if (bks_target_find_module(bks_target_self(), address, &module) != BKS_OK)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_UNAVAILABLE,
                    "the code at 0x%" PRIx64 " is another JIT's, and may have roots; describe it "
                    "with bks_jit_adopt()",
                    address);
}

bks_status bks_check_image_is_loaded(const bks_map_section *loaded, uint64_t address,
                                     bks_cleared_image *last, bks_error *error) {
    if (last->start <= address && address < last->end)
        return BKS_OK;
    bks_module module = {0};
    if (bks_os_find_module(address, true, &module) != BKS_OK)
        return check_other_code(address, error);
    if (!bks_image_is_loaded(loaded, &module))
        BKS_TRY(check_image(&module, error));
    *last = (bks_cleared_image){module.start, module.end};
    return BKS_OK;
}
