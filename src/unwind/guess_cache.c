#include "unwind/guess_cache.h"

/* In the entry of a pair. Its lowest bits are the cache's own. */
enum { IS_JIT = 1 << 7, METHOD_SHIFT = 8, LOST_SHIFT = 16 };

/* No PC has such a key. */
static uint64_t mix(uint64_t key, uint64_t more) {
    key = (key ^ key >> 29 ^ more) * BKS_HASH_FACTOR;
    return (key ^ key >> 32) % BKS_BIT(62) | BKS_BIT(62);
}

/* It stays within the PC's page. */
BKS_NOINLINE static uint64_t mix_code(uint64_t key, uint64_t pc) {
    uint64_t words[16] = {0};
    uint64_t page = bks_align_down(pc, BKS_SMALLEST_PAGE);
    uint64_t start = pc - bks_min(pc - page, sizeof words / 2);
    (void)bks_os_guarded_read(start, words,
                              bks_min(sizeof words, page + BKS_SMALLEST_PAGE - start));
    for (size_t i = 0; i < BKS_COUNT(words); i++)
        key = mix(key, words[i]);
    return key;
}

static bool needs_only_caller(const bks_walker *walker) {
    return walker->wants_only_pcs && walker->at_return_address;
}

static uint64_t key_of(const bks_walker *walker) {
    uint64_t commits = bks_registry_count_commits();
    uint64_t key =
        mix(bks_cache_key(walker->frame.pc, walker->at_return_address), commits * BKS_HASH_FACTOR);
    return needs_only_caller(walker) ? key : mix_code(key, walker->frame.pc);
}

static uint64_t pair_key(uint64_t key, bks_cached_rule rule, uint64_t frame_size, uint64_t caller) {
    return mix(key + (rule | BKS_CACHED_JIT), caller + frame_size * BKS_HASH_FACTOR);
}

static uint64_t other_preserved(void) { return BKS_HOST_CPU.preserved & ~BKS_BIT(BKS_HOST_FP); }

/* A rule cannot say that a register is lost, so *lost gets those. */
static bks_cached_rule compress(bks_row row, uint64_t *lost) {
    *lost = bks_row_lost(&row) & other_preserved();
    row.ruled &= ~*lost;
    bks_cached_rule rule = bks_compress_row(&row, BKS_HOST_METHOD);
    if (!(rule & BKS_CACHED_COMPLETE))
        *lost = other_preserved();
    return rule;
}

BKS_NOINLINE void bks_remember_guess(const bks_walker *walker, const bks_resolved *chosen,
                                     const bks_frame_state *caller) {
    uint64_t lost;
    bks_cached_rule rule = compress(chosen->row, &lost);
    if (!rule || (rule & BKS_CACHED_SPECIAL) || chosen->method == BKS_METHOD_SCAN ||
        ((caller->known & lost) && !needs_only_caller(walker)) ||
        caller->sp != caller->words[BKS_HOST_PC] + bks_cached_return_depth(rule))
        return;
    uint64_t key = key_of(walker);
    uint64_t stamp = walker->stamps.of[BKS_OWNER_JIT];
    uint64_t facts = lost << LOST_SHIFT | (uint64_t)chosen->method << METHOD_SHIFT |
                     (walker->left_jit ? IS_JIT : 0);
    (void)bks_cache_store(&walker->stamps, key, (bks_cache_entry){stamp, rule});
    (void)bks_cache_store(&walker->stamps,
                          pair_key(key, rule, caller->sp - walker->frame.sp, caller->pc),
                          (bks_cache_entry){stamp, facts});
}

static bool find_caller(const bks_walker *walker, bks_cached_rule rule, uint64_t *cfa,
                        uint64_t *pc) {
    if (!bks_walker_cfa_by_rule(walker, rule, cfa) ||
        bks_walker_load(walker, *cfa - bks_cached_return_depth(rule), pc) != BKS_OK)
        return false;
    *pc = bks_strip_signature(walker->target, *pc);
    return true;
}

bool bks_walker_step_by_guess(bks_walker *walker) {
    uint64_t key = key_of(walker);
    bks_cached_rule rule = bks_cache_find(&walker->stamps, key).rule;
    uint64_t cfa, caller;
    if (!rule || !find_caller(walker, rule, &cfa, &caller))
        return false;
    uint64_t facts =
        bks_cache_find(&walker->stamps, pair_key(key, rule, cfa - walker->frame.sp, caller)).rule;
    if (!facts || !bks_walker_step_by_rule(walker, rule))
        return false;
    walker->frame.known &= ~(facts >> LOST_SHIFT);
    walker->frame.saved &= walker->frame.known;
    walker->method = (uint8_t)(facts >> METHOD_SHIFT);
    walker->left_jit = facts & IS_JIT;
    walker->guessed = true;
    return true;
}
