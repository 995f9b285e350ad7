/* Questions that a target's accessors answer. */
#include "space/target.h"

#include "base/sized.h"

bks_arch bks_target_arch(const bks_target *target) { return target->cpu->arch; }

const char *bks_target_kind(const bks_target *target) {
    BKS_EACH_LAYER (layer, target)
        if (layer->accessors.kind)
            return layer->accessors.kind;
    return "custom";
}

bks_status bks_target_read(bks_target *target, uint64_t address, void *buffer, size_t size) {
    while (!target->accessors.read)
        target = target->accessors.base;
    return target->accessors.read(target->context, address, buffer, size);
}

bks_status bks_target_write(bks_target *target, uint64_t address, const void *buffer, size_t size) {
    BKS_EACH_LAYER (layer, target)
        if (layer->accessors.write)
            return layer->accessors.write(layer->context, address, buffer, size);
    return BKS_ERROR_UNSUPPORTED;
}

bks_status bks_target_stack_bounds(const bks_target *target, uint64_t thread, uint64_t sp,
                                   uint64_t *low, uint64_t *high) {
    BKS_EACH_LAYER (layer, target) {
        *low = *high = 0;
        if (layer->accessors.stack_bounds &&
            layer->accessors.stack_bounds(layer->context, thread, sp, low, high) == BKS_OK)
            return BKS_OK;
    }
    return BKS_ERROR_NOT_FOUND;
}

bks_status bks_target_read_register(const bks_target *target, uint64_t thread, uint32_t number,
                                    uint64_t *value) {
    BKS_EACH_LAYER (layer, target)
        if (layer->accessors.read_register &&
            layer->accessors.read_register(layer->context, thread, number, value) == BKS_OK)
            return BKS_OK;
    return BKS_ERROR_NOT_FOUND;
}

bks_status bks_target_describe_frame(const bks_target *target, uint64_t thread,
                                     const struct bks_cursor *cursor, bks_frame_layout *layout) {
    BKS_EACH_LAYER (layer, target) {
        *layout = (bks_frame_layout){0};
        if (layer->accessors.describe_frame &&
            layer->accessors.describe_frame(layer->context, thread, cursor, layout) == BKS_OK)
            return BKS_OK;
    }
    return BKS_ERROR_NOT_FOUND;
}

bks_status bks_target_fix_return(const bks_target *target, bks_return *frame,
                                 uint64_t states[BKS_MAX_LAYERS]) {
    const bks_target *layers[BKS_MAX_LAYERS];
    size_t count = 0;
    BKS_EACH_LAYER (layer, target)
        if (layer->accessors.fix_return)
            layers[count++] = layer;
    while (count--) {
        frame->state = states[count];
        BKS_TRY(layers[count]->accessors.fix_return(layers[count]->context, frame));
        states[count] = frame->state;
    }
    return BKS_OK;
}

bks_status bks_target_thread(bks_target *target, size_t index, bks_thread *thread) {
    if (!bks_sized_is_sound(thread, BKS_SIZE_THROUGH(bks_thread, registers)))
        return BKS_ERROR_ARGUMENT;
    while (target && !target->accessors.thread_at)
        target = target->accessors.base;
    if (!target)
        return BKS_END;
    bks_thread ours = {.size = sizeof ours};
    BKS_TRY(target->accessors.thread_at(target->context, index, &ours));
    bks_sized_export(thread, &ours, sizeof ours);
    return BKS_OK;
}

bks_status bks_pass_on(bks_error *error, bks_status status, const bks_error *cause,
                       const char *what) {
    if (cause->status != status)
        return bks_fail(error, status, "%s: %s", what, bks_status_name(status));
    if (error)
        *error = *cause;
    return status;
}

bks_status bks_target_find_process(bks_target *target, uint64_t task, bks_target **process,
                                   bks_thread *thread, bks_error *error) {
    if (!process || !thread || !bks_sized_is_sound(thread, BKS_SIZE_THROUGH(bks_thread, registers)))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "give a process, and a thread with its size");
    while (target && !target->accessors.find_process)
        target = target->accessors.base;
    if (!target)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "the target holds no processes");
    bks_thread ours = {.size = sizeof ours};
    bks_error cause = {.status = BKS_OK};
    bks_status status =
        target->accessors.find_process(target->context, task, process, &ours, &cause);
    if (status != BKS_OK)
        return bks_pass_on(error, status, &cause, "cannot find the task's process");
    bks_sized_export(thread, &ours, sizeof ours);
    return BKS_OK;
}

static const char *accessors_warning(const void *target, size_t index) {
    const bks_target *layer = target;
    return layer->accessors.warning_at ? layer->accessors.warning_at(layer->context, index) : NULL;
}

static const char *space_warning(const void *target, size_t index) {
    return bks_warning_at(&((const bks_target *)target)->space.warnings, index);
}

/* If the list is too short, takes its length off *index. */
static const char *warning_in(const char *(*list)(const void *, size_t), const bks_target *layer,
                              size_t *index) {
    const char *warning = list(layer, *index);
    for (size_t i = 0; !warning && list(layer, i); i++)
        --*index;
    return warning;
}

/* Walks add to the lowest layer's lists most, so those come last. */
const char *bks_target_warning(bks_target *target, size_t index) {
    BKS_EACH_LAYER (layer, target) {
        const char *warning = warning_in(space_warning, layer, &index);
        if (!warning)
            warning = warning_in(accessors_warning, layer, &index);
        if (warning)
            return warning;
    }
    return NULL;
}

void bks_target_warn(bks_target *target, const char *message) {
    if (!target->is_self)
        bks_warn(&target->space.warnings, "%s", message);
}
