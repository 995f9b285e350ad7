/* The images of a core without a list of files. qemu-user writes none, and the kernel drops one
 * that grows too large. The dynamic loader's own list remains: DT_DEBUG -> r_debug -> link_map. */
#include "target/core/core.h"

enum { R_DEBUG_MAP = 8 };

typedef struct link_entry {
    uint64_t bias, name, dynamic, next;
} link_entry;

static void read_path(bks_core *core, uint64_t address, char path[BKS_LONGEST_PATH]) {
    for (size_t i = 0; i < BKS_LONGEST_PATH; i++) {
        if (bks_core_read(core, address + i, &path[i], 1) != BKS_OK)
            break;
        if (!path[i])
            return;
    }
    path[0] = 0;
}

/* With neither headers nor file, all that is known is the segment around one address. */
static void bound_by_segment(const bks_core *core, bks_image *image, uint64_t address) {
    const bks_core_segment *segment = bks_core_segment_at(core, address);
    if (!segment)
        return;
    image->module.start = segment->start;
    image->module.end = bks_max(segment->end, image->dynamic);
}

static bks_status add_image(bks_core *core, bks_image *image, uint64_t header) {
    bks_userspace *space = &core->space;
    uint64_t bias = image->module.base;
    bks_status status = bks_image_read_headers(space, image, header);
    if (status != BKS_OK && status != BKS_ERROR_NO_MEMORY) {
        status = bks_image_locate(space, image);
        if (image->is_program)
            bias = space->entry - image->elf.header.entry;
        if (image->path)
            status = bks_image_adopt_headers(image, bias);
        else
            bound_by_segment(core, image, image->is_program ? space->entry : bias);
    }
    if (status == BKS_OK)
        return bks_images_add(space, image);
    bks_image_destroy(image);
    return status;
}

static bks_status add_program(bks_core *core) {
    bks_userspace *space = &core->space;
    char path[BKS_LONGEST_PATH];
    read_path(core, core->program_name, path);
    const char *name = *path ? path : space->executable;
    bks_image *image = bks_image_create(name ? name : "the program");
    if (!image)
        return BKS_ERROR_NO_MEMORY;
    image->is_program = true;
    return add_image(core, image, bks_align_down(core->program_headers, BKS_SMALL_PAGE));
}

static bks_status add_libraries(bks_core *core, uint64_t debug) {
    link_entry entry;
    if (bks_core_read(core, debug + R_DEBUG_MAP, &entry.next, sizeof entry.next) != BKS_OK)
        return BKS_OK;
    for (size_t i = 0; i < BKS_MAX_IMAGES && entry.next &&
                       bks_core_read(core, entry.next, &entry, sizeof entry) == BKS_OK;
         i++) {
        if (bks_image_holding(&core->space, entry.dynamic))
            continue;
        char path[BKS_LONGEST_PATH];
        read_path(core, entry.name, path);
        if (!*path)
            continue;
        bks_image *image = bks_image_create(path);
        if (!image)
            return BKS_ERROR_NO_MEMORY;
        image->module.base = entry.bias;
        image->dynamic = entry.dynamic;
        BKS_TRY(add_image(core, image, entry.bias));
    }
    return BKS_OK;
}

bks_status bks_core_follow_link_map(bks_core *core) {
    bks_userspace *space = &core->space;
    BKS_TRY(add_program(core));
    const bks_image *program = bks_image_holding(space, space->entry);
    if (!program || !program->segments.size) {
        bks_userspace_warn(space, "the core lists no files; name the program with --exe");
        return BKS_OK;
    }
    uint64_t debug = bks_image_dynamic_value(space, program, BKS_DT_DEBUG);
    if (!debug && bks_image_segment(program, BKS_PT_INTERP))
        bks_userspace_warn(space, "the core holds neither a list of files nor the loader's list");
    return debug ? add_libraries(core, debug) : BKS_OK;
}
