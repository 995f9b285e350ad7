#include "target/elf/userspace.h"

#include <stdarg.h>
#include <stdlib.h>

#include "space/target.h"
#include "target/elf/image.h"
#include "target/elf/untabled.h"
#include "target/foreign/foreign.h"
#include "target/options.h"

char *bks_copy_text(const char *text, size_t length) {
    char *copy = malloc(length + 1);
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = 0;
    }
    return copy;
}

static bool append_text(bks_writer *list, const char *text) {
    char *copy = bks_copy_text(text, strlen(text));
    char **slot = copy ? bks_write_zeros(list, sizeof *slot) : NULL;
    if (slot)
        *slot = copy;
    else
        free(copy);
    return slot != NULL;
}

static void free_texts(bks_writer *list) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(*list, char *); i++)
        free(BKS_ITEMS(*list, char *)[i]);
    bks_writer_deinit(list);
}

static bool copy_option(const char *text, char **copy) {
    return !text || !*text || (*copy = bks_copy_text(text, strlen(text))) != NULL;
}

bks_status bks_userspace_init(bks_userspace *space, const bks_open_options *options,
                              unsigned *flags, bks_error *error) {
    bks_open_options ours;
    BKS_TRY(bks_open_options_import(&ours, options, error));
    *flags = ours.flags;
    if (!copy_option(ours.executable, &space->executable) ||
        !copy_option(ours.sysroot, &space->sysroot))
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < ours.search_count; i++)
        if (!append_text(&space->search, ours.search[i]))
            return bks_fail_no_memory(error);
    return BKS_OK;
}

void bks_userspace_deinit(bks_userspace *space) {
    bks_foreign_destroy(space);
    free(space->executable);
    free(space->sysroot);
    free_texts(&space->search);
    free_texts(&space->warnings);
    bks_images_deinit(&space->images);
    bks_map_deinit(&space->file_uses, NULL);
    bks_writer_deinit(&space->mappings);
    bks_writer_deinit(&space->threads);
}

void bks_userspace_warn(bks_userspace *space, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t count = BKS_ITEM_COUNT(space->warnings, char *);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(BKS_ITEMS(space->warnings, char *)[i], text))
            return;
    if (count <= BKS_MAX_WARNINGS &&
        !append_text(&space->warnings, count < BKS_MAX_WARNINGS ? text : BKS_FURTHER_WARNINGS))
        space->warnings.failed = true;
}

void bks_userspace_drop_warnings(bks_userspace *space, size_t keep) {
    for (size_t i = keep; i < BKS_ITEM_COUNT(space->warnings, char *); i++)
        free(BKS_ITEMS(space->warnings, char *)[i]);
    space->warnings.size = keep * sizeof(char *);
}

void bks_userspace_add_registries(bks_userspace *space) {
    for (size_t i = 0; i < bks_image_count(space); i++) {
        const bks_image *image = bks_image_at(space, i);
        bks_error error;
        if (image->anchor &&
            bks_target_add_registry(space->target, image->anchor, &error) != BKS_OK)
            bks_userspace_warn(space, "%s: %s", image->name, error.message);
    }
}

const bks_mapping *bks_userspace_mapping_at(const bks_userspace *space, uint64_t address) {
    size_t below = bks_count_at_or_below(&space->mappings, sizeof(bks_mapping), address);
    const bks_mapping *mapping = below ? &BKS_ITEMS(space->mappings, bks_mapping)[below - 1] : NULL;
    return mapping && address < mapping->end ? mapping : NULL;
}

bool bks_userspace_seems_to_hold(bks_userspace *space, uint64_t address, uint64_t size) {
    enum { STRIDE = 1 << 20 };
    uint8_t byte;
    for (uint64_t left = size; left; left -= bks_min(left, STRIDE))
        if (bks_target_read(space->target, address + left - 1, &byte, 1) != BKS_OK)
            return false;
    return size != 0;
}

void bks_userspace_bound_stack(const bks_userspace *space, bks_user_thread *thread, uint64_t sp,
                               uint64_t low, uint64_t high) {
    /* glibc and musl keep a thread's control block just above its stack. */
    if (sp < thread->thread_pointer && thread->thread_pointer < high)
        high = thread->thread_pointer;
    else if (space->main_stack < low || space->main_stack >= high)
        return;
    thread->stack_low = low;
    thread->stack_high = high;
}

static bks_status describe(bks_userspace *space, bks_image *image, bks_module *module) {
    BKS_TRY(bks_image_load(space, image));
    *module = image->module;
    return BKS_OK;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    bks_image *image = bks_image_holding(context, pc);
    return image ? describe(context, image, module) : bks_foreign_find_module(context, pc, module);
}

static bks_status module_at(void *context, size_t index, bks_module *module) {
    if (index >= bks_image_count(context))
        return BKS_END;
    return describe(context, bks_image_at(context, index), module);
}

static bks_status find_symbol(void *context, uint64_t address, const char **name, uint64_t *start) {
    bks_image *image = bks_image_holding(context, address);
    if (!image || bks_image_load(context, image) != BKS_OK || image->elf.file.size)
        return BKS_ERROR_NOT_FOUND;
    return bks_image_find_export(context, image, address, name, start);
}

/* A thread's handle is its index plus one, since a walk from bare registers has handle 0. */
static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_userspace *space = context;
    if (index >= BKS_ITEM_COUNT(space->threads, bks_user_thread))
        return BKS_END;
    const bks_user_thread *ours = &BKS_ITEMS(space->threads, bks_user_thread)[index];
    *thread = ours->thread;
    thread->size = sizeof *thread;
    thread->handle = index + 1;
    thread->name = ours->name[0] ? ours->name : NULL;
    return BKS_OK;
}

static bks_status stack_bounds(void *context, uint64_t handle, uint64_t sp, uint64_t *low,
                               uint64_t *high) {
    const bks_userspace *space = context;
    if (handle - 1 >= BKS_ITEM_COUNT(space->threads, bks_user_thread))
        return BKS_ERROR_NOT_FOUND;
    const bks_user_thread *thread = &BKS_ITEMS(space->threads, bks_user_thread)[handle - 1];
    *low = thread->stack_low;
    *high = thread->stack_high;
    return *low <= sp && sp < *high ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static const char *warning_at(void *context, size_t index) {
    const bks_writer *warnings = &((const bks_userspace *)context)->warnings;
    size_t count = BKS_ITEM_COUNT(*warnings, char *);
    if (index == count && warnings->failed)
        return BKS_LOST_WARNINGS;
    return index < count ? BKS_ITEMS(*warnings, char *)[index] : NULL;
}

static bool is_data(const void *context, uint64_t address) {
    const bks_userspace *space = context;
    return space->is_data(space, address);
}

bks_status bks_userspace_make_target(bks_userspace *space, const bks_accessors *accessors,
                                     bks_error *error) {
    BKS_TRY(bks_target_create(accessors, space, &space->target, error));
    space->target->is_data = is_data;
    return BKS_OK;
}

bks_accessors bks_userspace_accessors(const bks_userspace *space, const char *kind) {
    return (bks_accessors){.size = sizeof(bks_accessors),
                           .kind = kind,
                           .arch = space->arch,
                           .find_module = find_module,
                           .module_at = module_at,
                           .thread_at = thread_at,
                           .warning_at = warning_at,
                           .stack_bounds = stack_bounds,
                           .describe_frame = bks_describe_untabled,
                           .find_symbol = find_symbol};
}
