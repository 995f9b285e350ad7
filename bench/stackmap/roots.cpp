// A root scan against libunwind's unw_step() and a hash lookup, on one stack of 256 frames.
#define UNW_LOCAL_ONLY
#include <backstair/roots.h>
#include <libunwind.h>

#include <unordered_map>

#include "rounds.h"

extern "C" {
int64_t frame0(int64_t depth, int64_t *a, int64_t *b, int64_t *c, int64_t *d);
int64_t at_bottom();
}

namespace {

constexpr size_t depth = 256, roots_per_frame = 4;
int64_t objects[roots_per_frame];
std::unordered_map<uint64_t, const bks_site *> sites;

bks_status count_roots(void *count, const bks_root_frame *frame) {
    for (size_t i = 0; i < frame->root_count; i++)
        *static_cast<size_t *>(count) += *frame->roots[i].base_slot != nullptr;
    return BKS_OK;
}

void *stay(void *count, void *object) {
    ++*static_cast<size_t *>(count);
    return object;
}

void ours(bks_status (*use)(void *, bks_cursor *)) {
    size_t count = 0;
    require(bks_cursor_capture(use, &count) == BKS_OK && count == depth * roots_per_frame,
            "the scan missed roots");
}

void scan() {
    ours([](void *count, bks_cursor *cursor) {
        return bks_roots_scan(cursor, nullptr, count_roots, count, nullptr);
    });
}

void relocate() {
    ours([](void *count, bks_cursor *cursor) {
        return bks_roots_move(cursor, nullptr, stay, count, nullptr);
    });
}

// It only finds each frame's record, and reads no root.
void theirs() {
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    size_t count = 0;
    while (unw_step(&cursor) > 0) {
        unw_word_t pc = 0;
        unw_get_reg(&cursor, UNW_REG_IP, &pc);
        count += sites.count(pc);
    }
    require(count == depth, "libunwind missed frames");
}

} // namespace

int64_t at_bottom() {
    for (auto policy : {UNW_CACHE_GLOBAL, UNW_CACHE_PER_THREAD}) {
        unw_set_caching_policy(unw_local_addr_space, policy);
        auto best = best_of(2000, depth, {scan, relocate, theirs});
        std::printf("ns a frame: scan %.1f, scan and relocate %.1f, unw_step and lookup (%s cache) "
                    "%.1f, ratio %.1f\n",
                    best[0], best[1], policy == UNW_CACHE_GLOBAL ? "global" : "per-thread", best[2],
                    best[2] / best[0]);
    }
    return 0;
}

int main() {
    bks_stack_map *map = nullptr;
    bks_error error;
    require(bks_stack_map_load(objects, &map, &error) == BKS_OK, error.message);
    for (size_t i = 0; const bks_site *site = bks_stack_map_site(map, i); i++)
        sites[site->address] = site;
    frame0(depth, objects, objects + 1, objects + 2, objects + 3);
    bks_stack_map_destroy(map);
}
