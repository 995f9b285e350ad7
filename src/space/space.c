/* Questions that a target's code sources answer. */
#include "space/target.h"

#define EACH_SOURCE(source, space)                                                                 \
    for (const bks_open_source *(source) = (space)->sources; (source)->calls; (source)++)

typedef enum choice { ANY = 0, NAMED = 1, NAMELESS = 2, FOREIGN = 4 } choice;

static bool is_chosen(const bks_code_source *source, unsigned wanted) {
    return !(wanted & (source->is_nameless ? NAMED : NAMELESS)) &&
           (source->is_foreign || !(wanted & FOREIGN));
}

/* Asks the chosen sources that follow `after`, or all of them if that is NULL. */
static BKS_ALWAYS_INLINE bks_status ask(bks_target *target, uint64_t pc, unsigned wanted,
                                        const bks_open_source *after, bks_module *module,
                                        bks_origin *origin) {
    const bks_origin earlier = *origin;
    bks_status result = BKS_ERROR_NOT_FOUND;
    *origin = (bks_origin){0};
    BKS_EACH_LAYER (layer, target) {
        EACH_SOURCE (source, &layer->space) {
            if (after || !is_chosen(source->calls, wanted)) {
                after = after == source ? NULL : after;
                continue;
            }
            if (source == earlier.source && module->start <= pc && pc < module->end) {
                *origin = earlier;
                return BKS_OK;
            }
            bks_status status =
                source->calls->find(&layer->space, source->state, pc, module, &origin->pin);
            if (status == BKS_OK || status == BKS_ERROR_NO_MEMORY) {
                bks_registry_unpin(earlier.pin);
                origin->source = status == BKS_OK ? source : NULL;
                return status;
            }
            /* A source that cannot be read matters only if no other explains the address. */
            if (status != BKS_ERROR_NOT_FOUND)
                result = status;
        }
    }
    bks_registry_unpin(earlier.pin);
    return result;
}

bool bks_origin_is_self(const bks_target *target, const bks_origin *origin) {
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (source == origin->source)
                return layer->is_self;
    return false;
}

bks_status bks_space_find(bks_target *target, uint64_t pc, bks_module *module, bks_origin *origin) {
    return ask(target, pc, ANY, NULL, module, origin);
}

BKS_NOINLINE static bks_status ask_some(bks_target *target, uint64_t pc, unsigned wanted,
                                        bks_module *module, bks_origin *origin) {
    return ask(target, pc, wanted, origin->source, module, origin);
}

bks_status bks_space_find_foreign(bks_target *target, uint64_t pc, bool wants_names,
                                  bks_module *module, bks_origin *origin) {
    return ask_some(target, pc, wants_names ? FOREIGN | NAMED : FOREIGN, module, origin);
}

bks_status bks_space_find_named(bks_target *target, uint64_t address, bks_module *module,
                                bks_origin *origin) {
    bks_status status = ask_some(target, address, NAMED, module, origin);
    if (status == BKS_ERROR_NOT_FOUND)
        status = ask_some(target, address, NAMELESS, module, origin);
    if (status != BKS_OK)
        *module = (bks_module){0};
    else if (origin->source->calls->identify)
        origin->source->calls->identify(address, module);
    return status;
}

bks_status bks_target_pin_module(bks_target *target, uint64_t address, bks_module *module,
                                 bks_pin *pin) {
    bks_origin origin = {0};
    bks_status status = bks_space_find_named(target, address, module, &origin);
    *pin = origin.pin;
    return status;
}

bks_status bks_target_find_module(bks_target *target, uint64_t address, bks_module *module) {
    bks_origin origin = {0};
    bks_status status = bks_space_find_named(target, address, module, &origin);
    if (status == BKS_OK && origin.source->calls->complete)
        origin.source->calls->complete(module);
    bks_set_detail(module, NULL);
    bks_registry_unpin(origin.pin);
    return status;
}

bks_status bks_target_find_symbol(bks_target *target, uint64_t address, const char **name,
                                  uint64_t *start) {
    bks_status status = BKS_ERROR_NOT_FOUND;
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (status == BKS_ERROR_NOT_FOUND && source->calls->find_symbol)
                status =
                    source->calls->find_symbol(&layer->space, source->state, address, name, start);
    return status;
}

uint64_t bks_target_find_entry(bks_target *target, uint64_t address) {
    uint64_t entry = 0;
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (!entry && source->calls->find_entry)
                entry = source->calls->find_entry(&layer->space, source->state, address);
    const char *name;
    return entry || bks_target_find_symbol(target, address, &name, &entry) == BKS_OK ? entry : 0;
}

bks_import bks_target_find_import(bks_target *target, uint64_t word) {
    bks_import import = {BKS_IMPORT_UNKNOWN, 0};
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (import.kind == BKS_IMPORT_UNKNOWN && source->calls->find_import)
                import = source->calls->find_import(&layer->space, source->state, word);
    return import;
}

bool bks_target_is_only_called(bks_target *target, uint64_t function) {
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (source->calls->is_only_called &&
                source->calls->is_only_called(&layer->space, source->state, function))
                return true;
    return false;
}

bks_status bks_target_read_file(bks_target *target, uint64_t address, void *buffer, size_t size) {
    bks_status status = BKS_ERROR_NOT_FOUND;
    BKS_EACH_LAYER (layer, target)
        EACH_SOURCE (source, &layer->space)
            if (status == BKS_ERROR_NOT_FOUND && source->calls->read_file)
                status =
                    source->calls->read_file(&layer->space, source->state, address, buffer, size);
    if (status != BKS_ERROR_NOT_FOUND)
        return status;
    return bks_space_mapping_at(target, address) ? BKS_ERROR_NOT_IN_DUMP : BKS_ERROR_UNMAPPED;
}

static bks_status list(bks_target *target, bool wants_regions, bks_module_visitor visit,
                       void *context, bks_error *error) {
    bks_error cause = {.status = BKS_OK};
    const bks_listing listing = {visit, context, &cause};
    bks_status status = BKS_OK;
    BKS_EACH_LAYER (layer, target) {
        EACH_SOURCE (source, &layer->space) {
            bks_status (*each)(bks_space *, void *, const bks_listing *) =
                wants_regions ? source->calls->each_region : source->calls->each_module;
            if (status == BKS_OK && each)
                status = each(&layer->space, source->state, &listing);
        }
    }
    return status == BKS_OK ? status : bks_pass_on(error, status, &cause, "the visit ended");
}

bks_status bks_target_each_module(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error) {
    return list(target, false, visit, context, error);
}

bks_status bks_target_each_region(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error) {
    return list(target, true, visit, context, error);
}

void *bks_space_state(const bks_space *space, const bks_code_source *source) {
    EACH_SOURCE (open, space)
        if (open->calls == source)
            return open->state;
    return NULL;
}

const bks_mapping *bks_space_mapping_at(const bks_target *target, uint64_t address) {
    BKS_EACH_LAYER (layer, target)
        if (layer->space.mappings.size)
            return bks_mapping_at(&layer->space.mappings, address);
    return NULL;
}

bool bks_space_seems_to_hold(bks_space *space, uint64_t address, uint64_t size) {
    enum { STRIDE = 1 << 20 };
    uint8_t byte;
    for (uint64_t left = size; left; left -= bks_min(left, STRIDE))
        if (bks_target_read(space->target, address + left - 1, &byte, 1) != BKS_OK)
            return false;
    return size != 0;
}
