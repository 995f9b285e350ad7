/* The fence is made of hardware breakpoints. They belong to one thread, and leave the code alone,
 * which in a JIT's shared mapping a tracer cannot write. */
#include "exclusive_aarch64.h"

#include <elf.h>
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "tracee.h"

/* Arm promises progress only to a loop that lies within 128 bytes. A compiler may well put the
 * store before the load, so the window has that much on each side. */
enum { INSTRUCTION_SIZE = 4, REACH = 32, WINDOW = 2 * REACH, LOAD = REACH, MOST_BREAKPOINTS = 16 };

/* The kernel's user_hwdebug_state, whose header clashes with glibc's. */
typedef struct breakpoints {
    uint32_t info, padding;
    struct {
        uint64_t address;
        uint32_t control, padding;
    } slots[MOST_BREAKPOINTS];
} breakpoints;

enum { SLOT_COUNT_MASK = 0xff, ENABLED = 1, IN_USER_MODE = 2 << 1, FOUR_BYTES = 0xf << 5 };

/* Single registers, or pairs. A pair's code with a small size is casp, which needs no monitor. */
static bool is_exclusive(uint32_t word) {
    return (word & 0x3fa00000U) == 0x08000000U || (word & 0xbfa00000U) == 0x88200000U;
}

enum { LOADS = 1 << 22 };

bool exclusive_is_load(uint32_t instruction) {
    return is_exclusive(instruction) && (instruction & LOADS);
}

static bool is_store(uint32_t word) { return is_exclusive(word) && !(word & LOADS); }

static int signed_field(uint32_t word, unsigned low, unsigned bits) {
    uint32_t sign = 1U << (bits - 1);
    return (int)(((word >> low) & (2 * sign - 1)) ^ sign) - (int)sign;
}

/* Where the instruction at `at` can lead while the monitor is still set. Returns how many places.
 */
static int successors(const uint32_t code[WINDOW], int at, int next[2]) {
    uint32_t word = code[at];
    const uint32_t padded[INSTRUCTION_BYTES / INSTRUCTION_SIZE] = {word};
    bool is_clrex = (word & 0xfffff0ffU) == 0xd503305fU;
    bool traps = word >> 16 == 0 || word >> 24 == 0xd4; /* udf, as unread code is, or brk */
    if (at != LOAD &&
        (is_clrex || traps || machine_classify((const uint8_t *)padded) != INSTRUCTION_OTHER))
        return 0;
    next[0] = at + 1;
    if ((word & 0xfc000000U) == 0x14000000U) { /* b */
        next[0] = at + signed_field(word, 0, 26);
    } else if (word >> 24 == 0x54 || (word & 0x7e000000U) == 0x34000000U) { /* b.cond, cbz */
        next[1] = at + signed_field(word, 5, 19);
        return 2;
    } else if ((word & 0x7e000000U) == 0x36000000U) { /* tbz */
        next[1] = at + signed_field(word, 5, 14);
        return 2;
    }
    return 1;
}

static uint64_t bit(int at) { return at >= 0 && at < WINDOW ? UINT64_C(1) << at : 0; }

/* The instructions from which a store-exclusive can be reached. */
static uint64_t leading_to_store(const uint32_t code[WINDOW]) {
    uint64_t found = 0;
    for (uint64_t before = UINT64_MAX; found != before;) {
        before = found;
        for (int at = WINDOW - 1; at >= 0; at--) {
            int next[2];
            bool leads = is_store(code[at]);
            for (int i = successors(code, at, next); i--;)
                leads |= next[i] != LOAD && (found & bit(next[i]));
            found |= leads ? bit(at) : 0;
        }
    }
    return found;
}

typedef struct sequence {
    uint32_t code[WINDOW];
    uint64_t inside, visited;
    int exits[2 * WINDOW];
    size_t exit_count;
} sequence;

/* A breakpoint on the load would stop the thread before it began, and a way back to there only
 * starts the sequence again. */
static void add_exit(sequence *self, int at) {
    for (size_t i = 0; i < self->exit_count; i++)
        if (self->exits[i] == at)
            return;
    if (at != LOAD)
        self->exits[self->exit_count++] = at;
}

static void find_exits(sequence *self, int at) {
    if (self->visited & bit(at))
        return;
    self->visited |= bit(at);
    int next[2];
    for (int i = successors(self->code, at, next); i--;) {
        if ((self->inside & bit(next[i])) && !is_store(self->code[at]))
            find_exits(self, next[i]);
        else
            add_exit(self, next[i]);
    }
}

static bool transfer(pid_t thread, bool set, breakpoints *state, size_t count) {
    struct iovec buffer = {state, offsetof(breakpoints, slots) + count * sizeof *state->slots};
    return ptrace(set ? PTRACE_SETREGSET : PTRACE_GETREGSET, thread, (void *)NT_ARM_HW_BREAK,
                  &buffer) == 0;
}

static uint64_t address_of(uint64_t pc, int at) {
    return pc + (uint64_t)((int64_t)(at - LOAD) * INSTRUCTION_SIZE);
}

static void read_window(pid_t thread, uint64_t pc, uint32_t code[WINDOW]) {
    (void)tracee_read(thread, pc, code + LOAD, REACH * sizeof *code);
    /* The mapping may begin within the window. */
    for (int at = 0; at < LOAD; at++)
        if (tracee_read(thread, address_of(pc, at), code + at, (size_t)(LOAD - at) * sizeof *code))
            break;
}

fence_result exclusive_raise_fence(pid_t thread, uint64_t pc) {
    sequence found = {0};
    read_window(thread, pc, found.code);
    found.inside = leading_to_store(found.code);
    if (!(found.inside & bit(LOAD)))
        return FENCE_NEEDLESS;
    find_exits(&found, LOAD);

    breakpoints state = {0};
    if (!transfer(thread, false, &state, 0) || found.exit_count > MOST_BREAKPOINTS ||
        found.exit_count > (state.info & SLOT_COUNT_MASK))
        return FENCE_IMPOSSIBLE;
    for (size_t i = 0; i < found.exit_count; i++) {
        state.slots[i].address = address_of(pc, found.exits[i]);
        state.slots[i].control = FOUR_BYTES | IN_USER_MODE | ENABLED;
    }
    return transfer(thread, true, &state, found.exit_count) ? FENCE_RAISED : FENCE_IMPOSSIBLE;
}

void exclusive_lower_fence(pid_t thread) {
    breakpoints state = {0};
    if (!transfer(thread, false, &state, MOST_BREAKPOINTS))
        return;
    size_t used = 0;
    for (; used < MOST_BREAKPOINTS && state.slots[used].address; used++)
        state.slots[used].control = FOUR_BYTES | IN_USER_MODE;
    (void)transfer(thread, true, &state, used);
}
