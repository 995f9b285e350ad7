#include "base/repeats.h"

#include "base/arithmetic.h"

bool bks_repeats_add(bks_repeats *repeats, uint64_t pc) {
    bool goes_on = false;
    for (size_t cycle = 1; cycle <= bks_min(repeats->count, BKS_LONGEST_CYCLE); cycle++) {
        uint8_t *run = &repeats->runs[cycle - 1];
        bool is_same = repeats->recent[(repeats->count - cycle) % BKS_LONGEST_CYCLE] == pc;
        *run = is_same ? (uint8_t)bks_min(*run + 1U, UINT8_MAX) : 0;
        goes_on |= *run > bks_max(cycle, 2);
    }
    repeats->recent[repeats->count++ % BKS_LONGEST_CYCLE] = pc;
    return goes_on;
}
