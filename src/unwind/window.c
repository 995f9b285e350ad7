#include "unwind/window.h"

/* A probed page can be unmapped a moment later. The pages just above a live frame are as good as
 * certain to be its stack, so only those are trusted. */
enum { NEAR = 4 * BKS_SMALLEST_PAGE };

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

bool bks_window_probe(bks_window *window, uint64_t address) {
    uint64_t page = bks_align_down(address, BKS_SMALLEST_PAGE);
    bks_window there = {page == window->high ? window->low : page, page + BKS_SMALLEST_PAGE};
    if (!window->high || (page != window->high && !bks_os_stack_top(address)) ||
        !bks_window_holds(there, address) || !bks_os_page_is_readable(page))
        return false;
    *window = there;
    return true;
}
