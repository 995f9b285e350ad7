/* The tables that another process gave to __register_frame(). A walk that meets little such code
 * searches for each PC, and one that meets much lists it all. */
#include "base/ranges.h"
#include "format/registered/search.h"
#include "space/sources/elf/image.h"
#include "space/sources/list_sites.h"

enum { SEARCHES_BEFORE_LISTING = 16, MAX_COPIED = 1 << 28 };

typedef struct registered_code {
    bks_fde_search search; /* first, so that its callbacks find the rest */
    bks_space *space;
    uint64_t images_key; /* of the images in which `sites` were found */
    bool has_tried_all;  /* of those */
    bks_list_sites sites;

    size_t searches;
    bool is_listed;
    bks_writer fdes; /* bks_registered_fde */
    bks_ranges ranges;
    bks_map details; /* by the FDE's address */
    bks_scratch copies;
    uint64_t copied;
    const bks_module_detail *found;
} registered_code;

static bool may_be_unwinder(const bks_image *image) {
    return image->is_program || strstr(image->name, "libgcc_s") || strstr(image->name, "libunwind");
}

/* At link-time addresses. NULL if memory runs out. */
static const bks_writer *private_sites_of(bks_image *image) {
    const bks_writer *known = bks_file_index(image->indexes, BKS_INDEX_LIST_SITES, 0);
    if (known)
        return known;
    bks_list_sites sites = {0};
    bks_writer found = {0};
    bks_add_private_sites(&sites, &image->elf, 0);
    bks_write_bytes(&found, sites.all, sites.count * sizeof *sites.all);
    return bks_file_index_add(image->indexes, BKS_INDEX_LIST_SITES, 0, found);
}

/* Any image may have an unwinder linked in. But a file's own code that merely lacks a table is no
 * reason to look for every file. */
static bks_status find_sites(registered_code *code, const bks_images *images, bool tries_all) {
    uint64_t key = images->key;
    if (key == code->images_key && (code->has_tried_all || !tries_all))
        return BKS_OK;
    code->images_key = code->sites.count = 0;
    for (size_t i = 0; i < bks_image_count(images); i++) {
        bks_image *image = bks_image_at(images, i);
        if (!tries_all && !may_be_unwinder(image))
            continue;
        BKS_TRY(bks_image_load(code->space, image));
        bks_loaded_elf loaded = bks_image_loaded(code->space, image);
        loaded.memory = &code->space->target->memory;
        bks_add_exported_sites(&code->sites, &loaded);
        const bks_writer *found = private_sites_of(image);
        if (!found)
            return BKS_ERROR_NO_MEMORY;
        BKS_FOR_EACH (bks_list_site, site, *found)
            bks_add_site(&code->sites, site->kind, image->module.base + site->address, site->size);
    }
    code->images_key = key;
    code->has_tried_all = tries_all;
    code->is_listed = false;
    return BKS_OK;
}

static bool keep(registered_code *code, bks_span *program) {
    code->copied += program->size;
    if (program->size)
        program->data = (const uint8_t *)bks_scratch_text(
            &code->copies, (const char *)program->data, program->size);
    return !program->size || program->data;
}

/* Sets code->found, or gives BKS_ERROR_NOT_FOUND. */
static bks_status load(registered_code *code, const bks_registered_fde *fde) {
    code->found = bks_map_get(&code->details, fde->address);
    if (code->found)
        return code->found->fde.start == fde->start && code->found->fde.end == fde->end
                   ? BKS_OK
                   : BKS_ERROR_NOT_FOUND;
    if (code->copied > MAX_COPIED) {
        bks_warn(&code->space->warnings, "registered unwind tables past %d MiB are left out",
                 MAX_COPIED >> 20);
        return BKS_ERROR_NOT_FOUND;
    }
    bks_module_detail detail = {.has_fde = true};
    BKS_TRY(bks_load_registered(&code->search, fde, &detail.cfi, &detail.fde));
    bks_module_detail *kept = bks_scratch_take(&code->copies, sizeof *kept);
    if (!kept || !keep(code, &detail.fde.program) || !keep(code, &detail.fde.cie.program) ||
        !bks_map_put(&code->details, fde->address, kept))
        return BKS_ERROR_NO_MEMORY;
    *kept = detail;
    code->found = kept;
    return BKS_OK;
}

static bks_status take_first(bks_fde_search *search, const bks_registered_fde *fde) {
    bks_status status = load((registered_code *)search, fde);
    if (status == BKS_OK)
        return BKS_END;
    return status == BKS_ERROR_NOT_FOUND ? BKS_OK : status;
}

/* Lists begin with the newest, which must win. */
static bks_status take_each(bks_fde_search *search, const bks_registered_fde *fde) {
    registered_code *code = (registered_code *)search;
    bks_ranges_add(&code->ranges, fde->start, fde->end - fde->start,
                   ~(uint64_t)BKS_ITEM_COUNT(code->fdes, bks_registered_fde));
    bks_write_bytes(&code->fdes, fde, sizeof *fde);
    return code->fdes.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static bool is_own_region(bks_fde_search *search, const bks_registered_fde *first) {
    bks_space *space = ((registered_code *)search)->space;
    bks_module module;
    bks_pin none = {0};
    return bks_registry_source.find(space, bks_space_state(space, &bks_registry_source),
                                    first->start, &module, &none) == BKS_OK;
}

/* A running process changes its lists while they are read, so only a limit is worth a warning. */
static bks_status search_sites(registered_code *code, uint64_t first, uint64_t last) {
    bks_target *target = code->space->target;
    code->search = (bks_fde_search){.cpu = target->cpu,
                                    .memory = &target->memory,
                                    .first = first,
                                    .last = last,
                                    .visit = first == last ? take_first : take_each,
                                    .is_known = is_own_region};
    bks_status status = BKS_OK;
    for (size_t i = 0; status == BKS_OK && i < code->sites.count; i++)
        status = bks_search_registered(&code->search, &code->sites.all[i]);
    if (status != BKS_ERROR_LIMIT)
        return status;
    bks_warn(&code->space->warnings,
             "the tables given to __register_frame have over %d entries; the rest are left out",
             BKS_MAX_REGISTERED_STEPS);
    return BKS_OK;
}

static bks_status list_all(registered_code *code) {
    bks_writer_deinit(&code->fdes);
    bks_ranges_deinit(&code->ranges);
    BKS_TRY(search_sites(code, 0, UINT64_MAX));
    code->is_listed = bks_ranges_sort(&code->ranges);
    return code->is_listed ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

static bks_status look_up(registered_code *code, uint64_t pc) {
    if (code->searches++ < SEARCHES_BEFORE_LISTING) {
        bks_status status = search_sites(code, pc, pc);
        if (status == BKS_END)
            return BKS_OK;
        return status == BKS_OK ? BKS_ERROR_NOT_FOUND : status;
    }
    if (!code->is_listed)
        BKS_TRY(list_all(code));
    const bks_range *range = bks_ranges_find(&code->ranges, pc);
    if (!range)
        return BKS_ERROR_NOT_FOUND;
    return load(code, &BKS_ITEMS(code->fdes, bks_registered_fde)[~range->value]);
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    registered_code *code = state;
    const bks_images *images = bks_space_state(space, &bks_elf_images_source);
    (void)pin;
    if (bks_space_is_unmapped(space, pc))
        return BKS_ERROR_NOT_FOUND;
    code->space = space;
    BKS_TRY(find_sites(code, images, !bks_images_have_code_at(images, pc)));
    BKS_TRY(look_up(code, pc));
    bks_describe_registered(code->found, module);
    return BKS_OK;
}

/* Keeps the sites. */
static void forget(bks_space *space, void *state) {
    registered_code *code = state;
    (void)space;
    bks_writer_deinit(&code->fdes);
    bks_ranges_deinit(&code->ranges);
    bks_map_deinit(&code->details, NULL);
    bks_scratch_deinit(&code->copies);
    code->searches = code->copied = 0;
    code->is_listed = false;
}

const bks_code_source bks_unwinders_source = {.state_size = sizeof(registered_code),
                                              .serves = BKS_SERVES_LINUX_PROCESSES,
                                              .is_foreign = true,
                                              .is_nameless = true,
                                              .find = find,
                                              .forget = forget};
