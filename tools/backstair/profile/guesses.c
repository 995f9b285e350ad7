/* A guess follows machine code, and takes a hundred times as long as a step by a table. So its
 * result is kept for the frame, and serves again if it leads to a caller that it has led to. */
#include <backstair/unwind.h>

#include "arch/cpu.h"
#include "profile/process.h"

enum { WORD = 8, MOST_KEPT = 1 << 16 };

typedef struct guess {
    bks_frame_layout layout;
    bool is_scanned;
} guess;

/* The cursor is at the frame that was pushed last. */
static uint64_t key_of(const process *p, const bks_cursor *cursor) {
    const tally *t = p->m->t;
    const uint64_t parts[] = {BKS_ITEMS(t->open, uint32_t)[tally_depth(t) - 1],
                              bks_cursor_pc(cursor), bks_cursor_at_return_address(cursor)};
    return tally_hash(parts, sizeof parts);
}

/* What the guess leads to, as a hash. A scan would find the same again only if it met the same
 * addresses of code on its way. */
static bool read_outcome(const process *p, const bks_cursor *cursor, const guess *g,
                         uint64_t *outcome) {
    uint64_t slot, word;
    if (bks_cursor_get(cursor, (int)g->layout.base, &slot) != BKS_OK)
        return false;
    slot += (uint64_t)g->layout.offsets[bks_cpu_for(p->m->arch, false)->return_slot];
    if (!bks_span_copy(p->stack, slot - p->sp, outcome, WORD))
        return false;
    for (uint64_t at = bks_cursor_sp(cursor); g->is_scanned && at < slot; at += WORD)
        if (bks_span_copy(p->stack, at - p->sp, &word, WORD) && process_mapping_at(p, word))
            *outcome = (*outcome ^ *outcome >> 29 ^ word) * BKS_HASH_FACTOR + slot - at;
    return true;
}

const bks_frame_layout *guesses_find(const process *p, const bks_cursor *cursor) {
    if (!p->guesses.count)
        return NULL;
    uint64_t key = key_of(p, cursor), outcome;
    const guess *kept = bks_map_get(&p->guesses, key);
    if (!kept || !read_outcome(p, cursor, kept, &outcome) ||
        !bks_map_get(&p->callers, key + outcome))
        return NULL;
    return &kept->layout;
}

bks_status guesses_describe(void *context, uint64_t handle, const bks_cursor *cursor,
                            bks_frame_layout *layout) {
    process *p = context;
    (void)handle;
    if (p->kept_guess) {
        *layout = *p->kept_guess;
        return BKS_OK;
    }
    p->guessed_from = *cursor;
    p->has_guessed = true;
    return BKS_ERROR_NOT_FOUND;
}

static bool follows_promised_chain(process *p, const bks_cursor *caller) {
    bks_module module;
    return bks_cursor_method(caller) == BKS_METHOD_FRAME_POINTER &&
           bks_target_find_module(p->target, bks_cursor_pc(&p->guessed_from), &module) == BKS_OK &&
           (module.flags & BKS_MODULE_FRAME_POINTERS);
}

/* A cursor stays marked after its first guess, so that does not tell. */
static bool was_guess(process *p, const bks_cursor *caller) {
    switch (bks_cursor_method(caller)) {
    case BKS_METHOD_FRAME_POINTER:
        return !follows_promised_chain(p, caller);
    case BKS_METHOD_EPILOGUE:
    case BKS_METHOD_DERIVED:
    case BKS_METHOD_LEAF:
    case BKS_METHOD_SCAN:
        return true;
    default:
        return false;
    }
}

static bool find_layout(const process *p, const bks_cursor *caller, bks_frame_layout *layout) {
    const bks_cpu *cpu = bks_cpu_for(p->m->arch, false);
    uint64_t base, low = bks_cursor_sp(&p->guessed_from), high = bks_cursor_sp(caller);
    layout->base = bks_cursor_method(caller) == BKS_METHOD_FRAME_POINTER ? cpu->fp : cpu->sp;
    if (bks_cursor_get(&p->guessed_from, (int)layout->base, &base) != BKS_OK)
        return false;
    layout->sp_offset = (int32_t)(high - base);
    for (unsigned number = 0; number < cpu->general_count; number++) {
        uint64_t slot;
        bool is_return = number == cpu->return_slot;
        if (number == cpu->sp || !(is_return || (cpu->preserved & BKS_BIT(number))))
            continue;
        bks_status status = bks_cursor_location(caller, is_return ? cpu->pc : (int)number, &slot);
        if (status == BKS_OK && low <= slot && slot < high) {
            layout->saved |= BKS_BIT(number);
            layout->offsets[number] = (int32_t)(slot - base);
        } else if (is_return || (status == BKS_OK && slot < low && low == p->sp)) {
            return false;
        } else if (status != BKS_ERROR_UNAVAILABLE) {
            layout->kept |= BKS_BIT(number);
        }
    }
    return (layout->saved | layout->kept) & BKS_BIT(cpu->fp);
}

void guesses_keep(process *p, const bks_cursor *caller) {
    guess made = {{.guessed = true}, bks_cursor_method(caller) == BKS_METHOD_SCAN};
    uint64_t outcome;
    if (!bks_cursor_guessed(caller) || !bks_cursor_at_return_address(caller) ||
        !was_guess(p, caller) || !find_layout(p, caller, &made.layout) ||
        !read_outcome(p, &p->guessed_from, &made, &outcome))
        return;
    if (p->callers.count == MOST_KEPT)
        guesses_forget(p);
    uint64_t key = key_of(p, &p->guessed_from);
    *(guess *)cli_allocated(bks_map_get_or_add(&p->guesses, key, sizeof made)) = made;
    tally_put(&p->callers, key + outcome, p);
}

void guesses_forget(process *p) {
    bks_map_deinit(&p->guesses, free);
    bks_map_deinit(&p->callers, NULL);
}
