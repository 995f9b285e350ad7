/* The modules and names that the target's own accessors give. */
#include "space/target.h"

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    const bks_target *target = space->target;
    (void)state, (void)pin;
    if (!target->accessors.find_module)
        return BKS_ERROR_NOT_FOUND;
    bks_module found = {0};
    BKS_TRY(target->accessors.find_module(target->context, pc, &found));
    *module = found;
    bks_set_detail(module, NULL);
    return BKS_OK;
}

static bks_status each_module(bks_space *space, void *state, const bks_listing *listing) {
    const bks_target *target = space->target;
    (void)state;
    for (size_t index = 0; target->accessors.module_at; index++) {
        bks_module module = {0};
        bks_status status = target->accessors.module_at(target->context, index, &module);
        if (status == BKS_END)
            break;
        if (status != BKS_OK)
            return bks_fail(listing->error, status, "cannot list module %zu: %s", index,
                            bks_status_name(status));
        BKS_TRY(listing->visit(listing->context, &module));
    }
    return BKS_OK;
}

static bks_status find_symbol(bks_space *space, void *state, uint64_t address, const char **name,
                              uint64_t *start) {
    const bks_target *target = space->target;
    (void)state;
    if (!target->accessors.find_symbol)
        return BKS_ERROR_NOT_FOUND;
    return target->accessors.find_symbol(target->context, address, name, start);
}

const bks_code_source bks_accessors_source = {
    .find = find, .each_module = each_module, .find_symbol = find_symbol};
