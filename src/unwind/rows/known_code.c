#include "unwind/rows/known_code.h"

enum { LONGEST_PATTERN = 16 };

/* The bytes around a PC. Those at the edge of a mapping may be missing. */
typedef struct code_window {
    uint8_t bytes[2 * LONGEST_PATTERN];
    size_t first, end;
} code_window;

static void read_window(bks_target *target, uint64_t pc, code_window *window) {
    enum { PAGE = BKS_SMALLEST_PAGE };
    uint64_t origin = pc - LONGEST_PATTERN;
    window->first = 0;
    window->end = sizeof window->bytes;
    if (bks_target_read(target, origin, window->bytes, sizeof window->bytes) == BKS_OK)
        return;
    window->first = LONGEST_PATTERN - bks_min(pc % PAGE, LONGEST_PATTERN);
    window->end = LONGEST_PATTERN + bks_min(PAGE - pc % PAGE, LONGEST_PATTERN);
    if (bks_target_read(target, origin + window->first, window->bytes + window->first,
                        window->end - window->first) != BKS_OK)
        window->first = window->end = 0;
}

static bool matches_at(const code_window *window, const char *pattern, size_t position) {
    static const char digits[] = "0123456789abcdef";
    for (; *pattern; pattern += 2, position++) {
        if (position < window->first || position >= window->end)
            return false;
        uint8_t byte = window->bytes[position];
        if ((pattern[0] != '.' && pattern[0] != digits[byte >> 4]) ||
            (pattern[1] != '.' && pattern[1] != digits[byte & 15]))
            return false;
    }
    return true;
}

const bks_stub *bks_match_code(bks_target *target, uint64_t pc, bool is_return_address,
                               const bks_stub *stubs, size_t count, uint64_t *start) {
    code_window window;
    read_window(target, pc, &window);
    for (const bks_stub *stub = stubs; stub < stubs + count; stub++) {
        /* Nothing returns into a stub, though a return may arrive at a trampoline's start. */
        uint64_t stops = stub->stops;
        if (is_return_address && stub->kind != BKS_STUB_THREAD_START)
            stops &= stub->kind == BKS_STUB_SIGRETURN || stub->kind == BKS_STUB_FIBER_START;
        for (; stops; stops &= stops - 1) {
            if (!matches_at(&window, stub->pattern, LONGEST_PATTERN - bks_lowest_bit(stops)))
                continue;
            if (start)
                *start = pc - bks_lowest_bit(stops);
            return stub;
        }
    }
    return NULL;
}

void bks_frameless_row(const bks_query *query, unsigned pushed, bks_row *row) {
    bks_row_init_at_entry(row, query->target->cpu, query->pc);
    row->cfa.offset += (int32_t)pushed;
}

bool bks_follows_call(bks_target *target, uint64_t pc) {
    uint8_t code[8];
    if (!pc)
        return false;
    bks_status status = bks_target_read(target, pc - sizeof code, code, sizeof code);
    if (status != BKS_OK)
        return status == BKS_ERROR_NOT_IN_DUMP;
    /* A signal handler's or a fiber's return address was planted rather than pushed by a call. */
    return target->cpu->known_code->ends_in_call(code) || bks_stub_at(target, pc, true, NULL);
}
