#include "unwind/kept_rule.h"

#include "unwind/effort.h"
#include "unwind/resolve.h"

/* Kept for a PC that needs the evaluator, so that it is tried only once. */
#define NO_RULE ((bks_cached_rule)BKS_CACHED_SPECIAL)

/* 0 unless the module's tables are those of a file. */
static uint64_t file_of(const bks_code *code, uint64_t address) {
    const bks_open_source *source = code->origin.source;
    const bks_module *module = &code->module;
    uint64_t key = source->calls->file_key ? source->calls->file_key(source->state, address) : 0;
    if (!key)
        return 0;
    /* Within a tick of the clock a file can be rewritten unseen, and one target may have found a
     * separate .debug_frame that another has not. */
    uint64_t id = 0;
    if (module->build_id_size >= sizeof id)
        memcpy(&id, module->build_id, sizeof id);
    return key ^ id ^ module->sections[BKS_SECTION_DEBUG_FRAME].size * BKS_HASH_FACTOR;
}

static bks_cached_rule read_tables(const bks_walker *walker, bks_code *code) {
    bks_resolved resolved;
    bks_effort_allow_step(walker->target);
    if (bks_resolve_pc(walker->target, walker->frame.pc, walker->at_return_address, NULL, code,
                       &resolved) != BKS_OK ||
        resolved.is_guess)
        return NO_RULE;
    bks_cached_rule rule = bks_compress_row(&resolved.row, resolved.method);
    return rule & BKS_CACHED_COMPLETE ? rule : NO_RULE;
}

static bks_cached_rule rule_of_file(const bks_walker *walker, bks_code *code, uint64_t file,
                                    uint64_t key) {
    const bks_rule_store *store = walker->target->space.rules.store;
    uint64_t place = key - code->module.base;
    bks_cached_rule rule = store->get_shared(file, place);
    if (rule)
        return rule;
    rule = read_tables(walker, code);
    if (rule != NO_RULE)
        store->put_shared(file, place, rule);
    return rule;
}

/* One target may answer for several processes in turn, so its module is a part of the key. */
static bks_cached_rule rule_of_module(const bks_walker *walker, bks_code *code, uint64_t key) {
    bks_kept_rules *kept = &walker->target->space.rules;
    const bks_module *module = &code->module;
    uint64_t hash = module->base * BKS_HASH_FACTOR + module->flags;
    for (const bks_section *s = module->sections; s <= &module->sections[BKS_SECTION_ORC]; s++)
        if (s->size)
            hash = (hash ^ hash >> 29 ^ s->address ^ (s->size << 32) ^
                    bks_address(s->data) * BKS_HASH_FACTOR) *
                   BKS_HASH_FACTOR;
    key += (hash ^ hash >> 32) * BKS_HASH_FACTOR;
    bks_cached_rule rule = kept->store->get(kept, kept->refreshes, key);
    if (!rule) {
        rule = read_tables(walker, code);
        kept->store->put(kept, key, rule);
    }
    return rule;
}

/* Generated code is left out: a target that reads a running process sees its regions come and go
 * without a refresh. */
BKS_NOINLINE static bks_cached_rule find_rule(const bks_walker *walker, uint64_t key) {
    bks_kept_rules *kept = &walker->target->space.rules;
    uint64_t address = bks_walker_address(walker);
    bks_cached_rule rule = NO_RULE;
    bks_code code;
    bks_code_init(&code);
    if (bks_space_find(walker->target, address, &code.module, &code.origin) == BKS_OK &&
        !(code.module.flags & BKS_MODULE_JIT)) {
        uint64_t file = file_of(&code, address);
        if (!file)
            return rule_of_module(walker, &code, key);
        rule = rule_of_file(walker, &code, file, key);
    }
    kept->store->put(kept, key, rule);
    return rule;
}

static bks_cached_rule rule_for(const bks_walker *walker) {
    bks_kept_rules *kept = &walker->target->space.rules;
    /* No PC can be taken for another, whether it is in the upper or the lower half of memory. */
    uint64_t pc = walker->frame.pc;
    uint64_t key = walker->at_return_address ? pc : pc ^ BKS_BIT(62);
    if ((pc ^ pc << 1) & BKS_BIT(63))
        return NO_RULE;
    bks_cached_rule rule = kept->store->get(kept, bks_target_refreshes(walker->target), key);
    return rule ? rule : find_rule(walker, key);
}

bool bks_plan_kept_step(const bks_walker *walker, bks_kept_step *step) {
    bks_target *target = walker->target;
    if (!target->space.rules.store || target->cpu != &BKS_HOST_CPU ||
        walker->stop == BKS_STOP_NO_REGISTERS)
        return false;
    step->rule = rule_for(walker);
    if (!(step->rule & BKS_CACHED_COMPLETE) ||
        !bks_walker_cfa_by_rule(walker, step->rule, &step->sp))
        return false;
    step->slot = step->sp - bks_cached_return_depth(step->rule);
    if (step->sp <= walker->frame.sp ||
        bks_target_read(target, step->slot, &step->pc, sizeof step->pc) != BKS_OK)
        return false;
    if (step->rule & BKS_CACHED_SIGNED)
        step->pc = bks_strip_signature(target, step->pc);
    return step->pc != 0;
}
