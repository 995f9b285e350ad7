/* The life of a target that is made from accessors. */
#include <stdlib.h>

#include "base/sized.h"
#include "space/target.h"

/* In the order of asking. A region may lie over an image's code. Code that is freed leaves gdb's
 * list and the unwinders', but not perf's files. */
static const bks_code_source *const sources[] = {
    &bks_registry_source,        &bks_accessors_source, &bks_elf_images_source,
    &bks_pe_images_source,       &bks_gdb_list_source,  &bks_unwinders_source,
    &bks_function_tables_source, &bks_perf_files_source};
_Static_assert(BKS_COUNT(sources) <= BKS_MAX_SOURCES, "a space has room for each");

typedef struct made_target {
    bks_target target;
    bks_writer views[BKS_VIEW_LIFETIME + 1];
    size_t next_view;
} made_target;

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    return bks_target_read(context, address, buffer, length);
}

static bks_status read_own_memory(void *context, uint64_t address, void *buffer, size_t length) {
    bks_target *target = context;
    target->space.refuses_files = true;
    bks_status status = bks_target_read(target, address, buffer, length);
    target->space.refuses_files = false;
    return status;
}

static bks_status view_memory(void *context, uint64_t address, size_t length, bks_span *span) {
    made_target *made = context;
    bks_writer *copy = &made->views[made->next_view++ % BKS_COUNT(made->views)];
    copy->size = 0;
    copy->failed = false;
    if (!bks_write_zeros(copy, length))
        return BKS_ERROR_NO_MEMORY;
    *span = bks_writer_span(copy);
    return bks_target_read(context, address, copy->data, length);
}

static bks_status take_from_base(bks_accessors *accessors, bks_error *error) {
    const bks_accessors *base = &accessors->base->accessors;
    size_t depth = 0;
    BKS_EACH_LAYER (layer, accessors->base)
        depth++;
    if (depth == BKS_MAX_LAYERS)
        return bks_fail(error, BKS_ERROR_LIMIT, "at most %d targets can lie on one another",
                        BKS_MAX_LAYERS);
    if ((accessors->arch && accessors->arch != base->arch) || accessors->windows > base->windows)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the base is of another CPU or system");
    accessors->arch = base->arch;
    accessors->windows = base->windows;
    return BKS_OK;
}

static bool serves(const bks_code_source *source, const bks_accessors *accessors) {
    bks_audience processes =
        accessors->windows ? BKS_SERVES_WINDOWS_PROCESSES : BKS_SERVES_LINUX_PROCESSES;
    return source->serves == BKS_SERVES_ALL || (accessors->files && source->serves == processes);
}

static bks_status open_space(bks_target *target, bks_error *error) {
    bks_space *space = &target->space;
    space->target = target;
    space->find_fde = bks_space_find_fde;
    const bks_target *base = target->accessors.base;
    space->rules.store = base ? base->space.rules.store : &bks_heap_rule_store;
    space->own_memory = (bks_memory){target, read_own_memory, NULL};
    BKS_TRY(bks_locator_init(&space->locator, target->accessors.files, &space->warnings, error));
    space->locator.find_file = target->accessors.find_file;
    space->locator.context = target->context;
    bks_open_source *next = space->sources;
    for (size_t i = 0; i < BKS_COUNT(sources); i++) {
        if (!serves(sources[i], &target->accessors))
            continue;
        if (sources[i]->state_size) {
            next->state = calloc(1, sources[i]->state_size);
            if (!next->state)
                return bks_fail_no_memory(error);
        }
        if (sources[i]->init)
            sources[i]->init(space, next->state);
        (next++)->calls = sources[i];
    }
    return BKS_OK;
}

static void forget(bks_space *space) {
    space->refreshes++;
    for (const bks_open_source *source = space->sources; source->calls; source++)
        if (source->calls->forget)
            source->calls->forget(space, source->state);
}

static void close_space(bks_space *space) {
    forget(space);
    for (const bks_open_source *source = space->sources; source->calls; source++) {
        if (source->calls->deinit)
            source->calls->deinit(space, source->state);
        free(source->state);
    }
    bks_space_drop_indexes(space);
    bks_map_deinit(&space->rules.by_pc, NULL);
    bks_writer_deinit(&space->mappings);
    bks_scratch_deinit(&space->mapping_data);
    bks_locator_deinit(&space->locator);
    bks_warnings_deinit(&space->warnings);
}

bks_status bks_target_create(const bks_accessors *accessors, void *context, bks_target **target,
                             bks_error *error) {
    bks_accessors ours;
    BKS_TRY(BKS_IMPORT(bks_accessors, destroy, &ours, accessors, error));
    if (ours.base)
        BKS_TRY(take_from_base(&ours, error));
    else if (!ours.read || (!ours.find_module && !ours.files))
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the accessors need read and find_module, or read and files, or a base");
    const bks_cpu *cpu = bks_cpu_for(ours.arch, ours.windows);
    if (!cpu)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unsupported CPU %d%s", (int)ours.arch,
                        ours.windows ? " on Windows" : "");
    made_target *made = calloc(1, sizeof *made);
    if (!made)
        return bks_fail_no_memory(error);
    made->target = (bks_target){.accessors = ours,
                                .context = context,
                                .cpu = cpu,
                                .memory = {made, read_memory, view_memory}};
    bks_status status = open_space(&made->target, error);
    if (status != BKS_OK) {
        close_space(&made->target.space);
        free(made);
        return status;
    }
    *target = &made->target;
    return BKS_OK;
}

void bks_target_destroy(bks_target *target) {
    if (!target || target->is_self)
        return;
    made_target *made = (made_target *)target;
    close_space(&target->space);
    for (size_t i = 0; i < BKS_COUNT(made->views); i++)
        bks_writer_deinit(&made->views[i]);
    if (target->accessors.destroy)
        target->accessors.destroy(target->context);
    free(made);
}

static bks_status ask_to_refresh(bks_target *target, bks_error *error) {
    bks_error cause = {.status = BKS_OK};
    bks_status status = target->accessors.refresh(target->context, &cause);
    return status == BKS_OK ? status
                            : bks_pass_on(error, status, &cause, "cannot refresh the target");
}

bks_status bks_target_refresh(bks_target *target, bks_error *error) {
    if (target->is_self)
        return BKS_OK;
    forget(&target->space);
    target->debt = 0;
    if (target->accessors.base)
        BKS_TRY(bks_target_refresh(target->accessors.base, error));
    if (target->accessors.refresh)
        BKS_TRY(ask_to_refresh(target, error));
    bks_space_follow_registries(&target->space);
    return BKS_OK;
}
