#include "unwind/window.h"

#include "base/atomic.h"
#include "base/hash.h"

/* A probed page can be unmapped a moment later. The pages just above a live frame are as good as
 * certain to be its stack, so only those are trusted. */
enum { NEAR = 4 * BKS_SMALLEST_PAGE };

/* Each is a window's start, below the count of the further pages that it had. */
enum { REMEMBERED_BITS = 9, PAGES_SHIFT = 56 };
static bks_atomic_word remembered[1 << REMEMBERED_BITS];

static bks_atomic_word *place_of(uint64_t low) {
    return &remembered[low * BKS_HASH_FACTOR >> (64 - REMEMBERED_BITS)];
}

static uint64_t first_page_end(uint64_t low) { return bks_align_up(low + 1, BKS_SMALLEST_PAGE); }

void bks_window_remember(bks_window window) {
    uint64_t further = window.high - first_page_end(window.low);
    if (!further || further > NEAR || further % BKS_SMALLEST_PAGE || window.low >> PAGES_SHIFT)
        return;
    uint64_t word = further / BKS_SMALLEST_PAGE << PAGES_SHIFT | window.low;
    if (atomic_load_explicit(place_of(window.low), memory_order_relaxed) != word)
        atomic_store_explicit(place_of(window.low), word, memory_order_relaxed);
}

bks_window bks_window_off_stack(uint64_t sp) {
    uint64_t word = atomic_load_explicit(place_of(sp), memory_order_relaxed);
    uint64_t further = word % BKS_BIT(PAGES_SHIFT) == sp ? word >> PAGES_SHIFT : 0;
    return (bks_window){sp, first_page_end(sp) + further * BKS_SMALLEST_PAGE};
}

bool bks_window_reach(bks_window *window, uint64_t address) {
    if (bks_window_holds(*window, address) || bks_window_jump(window, address))
        return true;
    if (!window->high || address < window->low || address > window->high + NEAR ||
        bks_os_stack_top(window->low))
        return false;
    while (!bks_window_holds(*window, address)) {
        if (!bks_os_page_is_readable(window->high))
            return false;
        window->high += BKS_SMALLEST_PAGE;
    }
    return true;
}

bool bks_window_enter_frame(bks_window *window, uint64_t sp) {
    if (!window->high || bks_window_holds(*window, sp) || !bks_os_page_is_readable(sp))
        return false;
    *window = (bks_window){sp, bks_align_up(sp + 1, BKS_SMALLEST_PAGE)};
    return true;
}

bool bks_window_probe(bks_window *window, uint64_t address) {
    uint64_t page = bks_align_down(address, BKS_SMALLEST_PAGE);
    bks_window there = {page == window->high ? window->low : page, page + BKS_SMALLEST_PAGE};
    if (!window->high || (page != window->high && !bks_os_stack_top(address)) ||
        !bks_window_holds(there, address) || !bks_os_page_is_readable(page))
        return false;
    *window = there;
    return true;
}
