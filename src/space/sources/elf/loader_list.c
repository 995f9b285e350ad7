/* The images that the dynamic loader knows: DT_DEBUG -> r_debug -> link_map.
 *
 * That finds those whose first page is no longer mapped from their file. It is all there is in a
 * core without a list of files: qemu-user writes none, and the kernel drops one that grows too
 * large. */
#include "base/advice.h"
#include "space/sources/elf/image.h"

enum { MAX_NAMESPACES = 16 };

/* Version 2 adds `next`, for the namespaces of dlmopen(). */
typedef struct debug_head {
    uint32_t version, padding;
    uint64_t first, breakpoint, state, loader_base;
} debug_head;

typedef struct link_entry {
    uint64_t bias, name, dynamic, next;
} link_entry;

typedef struct search {
    bks_images *images;
    bks_target *target;
    bool is_only_source; /* no mapping names a file */
    size_t entries_left;
} search;

static void read_path(const search *s, uint64_t address, char path[BKS_LONGEST_PATH]) {
    enum { BLOCK = 64 };
    for (size_t done = 0, size; done + BLOCK <= BKS_LONGEST_PATH; done += size) {
        size = BLOCK - (address + done) % BLOCK;
        if (bks_target_read(s->target, address + done, path + done, size) != BKS_OK)
            break;
        if (memchr(path + done, 0, size))
            return;
    }
    path[0] = 0;
}

/* With neither headers nor file, all that is known is the mapping around one address. */
static void bound_by_mapping(const bks_space *space, bks_image *image, uint64_t address) {
    const bks_mapping *mapping = bks_mapping_at(&space->mappings, address);
    if (!mapping)
        return;
    image->module.start = mapping->start;
    image->module.end = bks_max(mapping->end, image->dynamic);
}

/* `entry` is NULL for the program. */
static bks_status add_image(const search *s, const char *name, uint64_t header,
                            const link_entry *entry) {
    bks_space *space = s->images->space;
    uint64_t inside = entry ? entry->dynamic : space->auxiliary.entry;
    BKS_TRY(bks_images_add_at(s->images, header, name));
    if (!s->is_only_source || bks_image_holding(s->images, inside))
        return BKS_OK;
    bks_image *image = bks_image_create(name);
    if (!image)
        return BKS_ERROR_NO_MEMORY;
    image->is_program = !entry;
    image->module.base = entry ? entry->bias : 0;
    image->dynamic = entry ? entry->dynamic : 0;
    bks_status status = bks_image_locate(space, image);
    if (image->file.path)
        status = bks_image_adopt_headers(image, entry ? header : inside - image->elf.header.entry);
    else
        bound_by_mapping(space, image, entry ? header : inside);
    if (status == BKS_OK)
        return bks_images_add(s->images, image);
    bks_image_destroy(image);
    return status;
}

static bks_status add_program(const search *s) {
    const bks_space *space = s->images->space;
    if (bks_image_holding(s->images, space->auxiliary.entry))
        return BKS_OK;
    char path[BKS_LONGEST_PATH];
    read_path(s, space->auxiliary.program_name, path);
    const char *name = *path ? path : space->locator.executable;
    return add_image(s, name ? name : "the program",
                     bks_align_down(space->auxiliary.program_headers, BKS_SMALLEST_PAGE), NULL);
}

static bks_status add_libraries(search *s, uint64_t first) {
    for (link_entry entry = {.next = first};
         entry.next && s->entries_left &&
         bks_target_read(s->target, entry.next, &entry, sizeof entry) == BKS_OK;
         s->entries_left--) {
        if (bks_image_holding(s->images, entry.dynamic))
            continue;
        char path[BKS_LONGEST_PATH];
        read_path(s, entry.name, path);
        if (*path)
            BKS_TRY(add_image(s, path, entry.bias, &entry));
    }
    return BKS_OK;
}

static bks_status add_namespaces(search *s, uint64_t at) {
    debug_head head;
    for (size_t i = 0;
         at && i < MAX_NAMESPACES && bks_target_read(s->target, at, &head, sizeof head) == BKS_OK;
         i++) {
        BKS_TRY(add_libraries(s, head.first));
        if (head.version < 2 ||
            bks_target_read(s->target, at + sizeof head, &at, sizeof at) != BKS_OK)
            break;
    }
    return BKS_OK;
}

static bool names_a_file(const bks_writer *mappings) {
    BKS_FOR_EACH (bks_mapping, mapping, *mappings)
        if (*mapping->path)
            return true;
    return false;
}

bks_status bks_images_follow_loader(bks_images *images) {
    bks_space *space = images->space;
    search s = {images, space->target, !names_a_file(&space->mappings), BKS_MAX_IMAGES};
    if (space->auxiliary.vdso)
        BKS_TRY(bks_images_add_at(images, space->auxiliary.vdso, BKS_VDSO_NAME));
    if (space->auxiliary.entry)
        BKS_TRY(add_program(&s));
    const bks_image *program = bks_image_holding(images, space->auxiliary.entry);
    if (!program || !program->segments.size) {
        if (s.is_only_source && space->mappings.size)
            bks_warn(&space->warnings, "the %s lists no files; " BKS_GIVE_PROGRAM,
                     bks_target_kind(s.target));
        return BKS_OK;
    }
    const bks_loaded_elf loaded = bks_image_loaded(space, program);
    uint64_t debug = bks_loaded_dynamic_value(&loaded, BKS_DT_DEBUG);
    if (s.is_only_source && !debug && bks_loaded_segment(&loaded, BKS_PT_INTERP))
        bks_warn(&space->warnings, "the %s holds neither a list of files nor the loader's list",
                 bks_target_kind(s.target));
    return add_namespaces(&s, debug);
}
