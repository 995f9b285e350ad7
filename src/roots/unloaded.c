#include "roots/unloaded.h"

#include "base/atomic.h"
#include "locate/own_file.h"
#include "os/file.h"
#include "os/self.h"
#include "roots/file.h"

enum { MAX_REMEMBERED = 1024, PROBES = 8 };

/* The keys of images that have no statepoints, so that each file is read once. */
static uint64_t without_statepoints[MAX_REMEMBERED];

/* Another library may take the place of one that was unloaded. */
static uint64_t key_of(const bks_module *module) {
    const uint64_t parts[] = {module->start, module->end,
                              module->build_id_size
                                  ? bks_hash_bytes(module->build_id, module->build_id_size)
                                  : bks_hash_bytes(module->path, strlen(module->path))};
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

/* Gives BKS_OK if it has statepoints, and BKS_END if it has none. */
static bks_status find_statepoints(bks_span file, bks_error *error) {
    bks_file_map found = {.arch = BKS_HOST_ARCH};
    bks_status status = bks_file_map_read(file, &found, error);
    bool has_any = false;
    for (size_t i = 0; status == BKS_OK && i < found.section->function_count; i++)
        has_any |= found.section->functions[i].has_statepoints;
    bks_file_map_deinit(&found);
    /* A fault outside the section says nothing of roots, and must not stop every collection. */
    bool lacks_section = status != BKS_ERROR_NO_MEMORY && !found.bytes.size;
    return lacks_section || (status == BKS_OK && !has_any) ? BKS_END : status;
}

static bks_status check_file(bks_module *module, bks_error *error) {
    uint64_t key = key_of(module);
    uint64_t *place = place_of(key);
    bks_span file;
    if (bks_atomic_load(place) == key || bks_own_file_prove(module, NULL) != BKS_OK ||
        bks_os_map_file(module->path, &file, NULL) != BKS_OK)
        return BKS_OK;
    bks_status status = find_statepoints(file, error);
    bks_os_unmap_file(file);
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

bks_status bks_check_image_is_loaded(const bks_map_section *loaded, uint64_t address,
                                     bks_cleared_image *last, bks_error *error) {
    if (last->start <= address && address < last->end)
        return BKS_OK;
    bks_module module = {0};
    if (bks_os_find_module(address, &module) != BKS_OK)
        return BKS_OK;
    if (module.path && !bks_image_is_loaded(loaded, &module))
        BKS_TRY(check_file(&module, error));
    *last = (bks_cleared_image){module.start, module.end};
    return BKS_OK;
}
