#include "self/dead_end.h"

#include "image/elf/gdb_list.h"
#include "self/workspace.h"
#include "unwind/rows/known_code.h"

enum { IN_MODULE = 8 << BKS_CACHED_FP_SHIFT, DIGEST_SHIFT = BKS_CACHED_DETAIL_SHIFT };

/* In its place in a rule. Gives 0 if there is none. */
static uint64_t take_digest(void) {
    uint64_t sites = bks_digest_own_sites();
    uint64_t commits = bks_registry_count_commits();
    return sites ? bks_key_word(bks_key_word(sites) + commits) << DIGEST_SHIFT : 0;
}

static bks_cached_rule rule_of(uint64_t digest) {
    return digest | BKS_CACHED_SPECIAL | BKS_CACHED_DEAD_END | BKS_CACHED_JIT;
}

static bks_status stop_at_first(void *context, const bks_gdb_object *object) {
    (void)context, (void)object;
    return BKS_END;
}

static bool is_empty(bks_workspace *workspace, const bks_list_site *site) {
    const char *problem = NULL;
    if (site->kind == BKS_LIST_GDB)
        return bks_gdb_list_each(&workspace->memory, site->address, stop_at_first, NULL,
                                 &problem) == BKS_OK &&
               !problem;
    bks_fde_search *search = &workspace->search;
    *search =
        (bks_fde_search){.cpu = &BKS_HOST_CPU, .memory = &workspace->memory, .last = UINT64_MAX};
    return bks_search_registered(search, site) == BKS_OK && !search->nodes_digest &&
           !search->is_disturbed;
}

static bool lists_are_empty(void) {
    bks_workspace *workspace = bks_workspace_take();
    if (!workspace)
        return false;
    bool all_are = true;
    for (size_t i = 0; all_are && i < workspace->sites.count; i++)
        all_are = is_empty(workspace, &workspace->sites.all[i]);
    bks_workspace_release(workspace);
    return all_are;
}

/* `digest` is from before the step that stopped. Code that looks like a stub is left out, since
 * whether it is one depends on the frame. */
BKS_NOINLINE static void remember(const bks_trace *trace, bks_stop stop, uint64_t digest) {
    if ((trace->pc & BKS_BIT(63)) || !lists_are_empty() ||
        bks_stub_at(bks_target_self(), trace->pc, trace->at_return_address, NULL) ||
        take_digest() != digest)
        return;
    bks_cached_rule rule = rule_of(digest) | (stop == BKS_STOP_NO_TABLE ? IN_MODULE : 0);
    (void)bks_cache_store(&trace->stamps, bks_cache_key(trace->pc, trace->at_return_address),
                          (bks_cache_entry){trace->stamps.of[BKS_OWNER_PERMANENT], rule});
}

bks_stop bks_step_unless_dead_end(bks_trace *trace, bks_cached_rule rule, bks_slow_step *step) {
    /* A process whose traces are whole need never look for the lists. */
    static _Atomic(bool) has_met_one BKS_RESIDENT;
    bool is_noted = bks_cached_is(rule, BKS_CACHED_DEAD_END);
    bool may_be = is_noted || (!(rule & ~(uint64_t)BKS_CACHED_SPECIAL) &&
                               atomic_load_explicit(&has_met_one, memory_order_relaxed));
    uint64_t digest = may_be ? take_digest() : 0;
    if (digest && (rule & ~(uint64_t)IN_MODULE) == rule_of(digest))
        return rule & IN_MODULE ? BKS_STOP_NO_TABLE : BKS_STOP_NO_MODULE;
    bks_stop stop = step(trace);
    if (stop != BKS_STOP_NO_TABLE && stop != BKS_STOP_NO_MODULE)
        return stop;
    if (digest)
        remember(trace, stop, digest);
    else if (!may_be)
        atomic_store_explicit(&has_met_one, true, memory_order_relaxed);
    return stop;
}
