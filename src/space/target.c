/* Questions that any target answers. */
#include "space/target.h"

#include "base/sized.h"

bks_arch bks_target_arch(const bks_target *target) { return target->cpu->arch; }

const char *bks_target_kind(const bks_target *target) {
    return target->accessors.kind ? target->accessors.kind : "custom";
}

bks_status bks_target_read(bks_target *target, uint64_t address, void *buffer, size_t size) {
    return target->accessors.read(target->context, address, buffer, size);
}

bks_status bks_target_write(bks_target *target, uint64_t address, const void *buffer, size_t size) {
    if (!target->accessors.write)
        return BKS_ERROR_UNSUPPORTED;
    return target->accessors.write(target->context, address, buffer, size);
}

bks_status bks_target_find_symbol(bks_target *target, uint64_t address, const char **name,
                                  uint64_t *start) {
    if (!target->accessors.find_symbol)
        return BKS_ERROR_NOT_FOUND;
    return target->accessors.find_symbol(target->context, address, name, start);
}

bks_status bks_target_pin_module(bks_target *target, uint64_t address, bks_module *module,
                                 bks_pin *pin) {
    *module = (bks_module){0};
    *pin = NULL;
    bks_status as_region = target->services->find_region(target, address, module, pin);
    if (as_region == BKS_OK)
        return BKS_OK;
    /* A registry that cannot be read matters only if no module explains the address. */
    bks_status as_module = target->accessors.find_module(target->context, address, module);
    return as_module == BKS_ERROR_NOT_FOUND ? as_region : as_module;
}

bks_status bks_target_find_module(bks_target *target, uint64_t address, bks_module *module) {
    bks_pin pin;
    bks_status status = bks_target_pin_module(target, address, module, &pin);
    bks_registry_unpin(pin);
    return status;
}

static bks_status fail_visit(bks_error *error, bks_status status) {
    return bks_fail(error, status, "the visit ended: %s", bks_status_name(status));
}

bks_status bks_target_each_module(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error) {
    for (size_t index = 0; target->accessors.module_at; index++) {
        bks_module module = {0};
        bks_status status = target->accessors.module_at(target->context, index, &module);
        if (status == BKS_END)
            break;
        if (status != BKS_OK)
            return bks_fail(error, status, "cannot list module %zu: %s", index,
                            bks_status_name(status));
        status = visit(context, &module);
        if (status != BKS_OK)
            return fail_visit(error, status);
    }
    return BKS_OK;
}

bks_status bks_target_each_region(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error) {
    bks_error cause = {.status = BKS_OK};
    bks_status status = target->services->each_region(target, visit, context, &cause);
    if (status != BKS_OK && cause.status == BKS_OK)
        return fail_visit(error, status);
    if (status != BKS_OK && error)
        *error = cause;
    return status;
}

bks_status bks_target_thread(bks_target *target, size_t index, bks_thread *thread) {
    if (!bks_sized_is_sound(thread, BKS_SIZE_THROUGH(bks_thread, registers)))
        return BKS_ERROR_ARGUMENT;
    if (!target->accessors.thread_at)
        return BKS_END;
    bks_thread ours = {.size = sizeof ours};
    BKS_TRY(target->accessors.thread_at(target->context, index, &ours));
    bks_sized_export(thread, &ours, sizeof ours);
    return BKS_OK;
}

const char *bks_target_warning(bks_target *target, size_t index) {
    const bks_accessors *accessors = &target->accessors;
    size_t count = bks_warnings_count(&target->warnings);
    if (index < count)
        return bks_warning_at(&target->warnings, index);
    index -= count;
    return accessors->warning_at ? accessors->warning_at(target->context, index) : NULL;
}
