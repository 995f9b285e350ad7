/* Unwind info describes one prolog that only builds the frame up, and leaves epilogs to be known by
 * their code. A frame may do more than that. At each step that does not fit, the function's entry
 * ends and another begins, whose info states the whole frame as it then is. */
#include "jit/frame_win64.h"

#include "format/win64/encode.h"
#include "format/win64/epilog.h"
#include "os/self.h"

enum { WORD = 8, SLOT_LIMIT = BKS_X86_XMM0 + 16, LONGEST_EPILOG = 2 * BKS_WIN64_MAX_POPS + 1 };

static const char moved_return[] = "the return address must stay where the call left it";

/* Depths count down from the CFA, as in frame.h. */
typedef struct shape {
    bks_frame_state state;
    int32_t saved[SLOT_LIMIT];
} shape;

typedef struct translation {
    const bks_region *region;
    const bks_function *function;
    bks_win64_output *output;
    shape now;
    bool in_epilogue;

    /* The entry in hand. */
    uint32_t start;
    bks_win64_encoder encoder;
    int32_t base;         /* the depth that its saves count from, once there is one; else 0 */
    int32_t deepest_save; /* of those that it describes */
    bool is_in_prolog;    /* more codes may be added */
    bool has_handler;
} translation;

static uint32_t offset_of(const translation *t, const bks_frame_op *op) {
    return bks_frame_offset(op, t->function->size);
}

static bool has_pointer(const bks_frame_state *state) {
    return state->pointer != BKS_NO_FRAME_POINTER;
}

static uint32_t distance_to(int32_t base, int32_t saved_depth) {
    return (uint32_t)base - (uint32_t)bks_align_down((uint32_t)saved_depth, WORD);
}

static void end_entry(translation *t, uint32_t end) {
    if (end <= t->start)
        return;
    const bks_frame *frame = t->function->frame;
    const bks_win64_far_handler handler = {frame->language_data, frame->personality};
    bks_win64_output *out = t->output;
    size_t at = out->xdata.size;
    bks_win64_write_info(&t->encoder, out->flags, t->has_handler ? &handler : NULL, &out->xdata);
    size_t size = out->xdata.size - at;
    if (size && at - out->last_info == size &&
        !memcmp(out->xdata.data + out->last_info, out->xdata.data + at, size))
        out->xdata.size = at;
    else
        out->last_info = at;
    uint32_t rva = out->code_rva + t->function->offset;
    const bks_win64_entry entry = {rva + t->start, rva + end,
                                   out->xdata_rva + (uint32_t)out->last_info};
    bks_write_bytes(&out->pdata, &entry, sizeof entry);
    t->start = end;
}

/* The base of a frame with a pointer lies a multiple of 16 below it, and at `depth` or deeper. */
static bool find_base(const bks_frame_state *state, int32_t depth, int32_t *base) {
    int64_t distance = (int64_t)depth - state->pointer_depth;
    uint64_t below = distance > 0 ? bks_align_up((uint64_t)distance, BKS_WIN64_FRAME_UNIT) : 0;
    *base = state->pointer_depth + (int32_t)bks_min(below, BKS_WIN64_MAX_FRAME_OFFSET);
    return below <= BKS_WIN64_MAX_FRAME_OFFSET && state->pointer_depth % WORD == 0;
}

/* Begins an entry at `offset` for the frame as it is now. Returns NULL, or why it cannot. */
static const char *restate(translation *t, uint32_t offset) {
    end_entry(t, offset);
    bks_win64_encoder_init(&t->encoder);
    t->is_in_prolog = false;
    t->has_handler = t->function->frame->personality && !t->in_epilogue;
    const bks_frame_state *state = &t->now.state;
    int32_t deepest = WORD;
    for (unsigned slot = 0; slot < SLOT_LIMIT; slot++) {
        /* An epilogue need not list the loads that come before it frees their slots. */
        if (t->in_epilogue && t->now.saved[slot] > state->depth)
            t->now.saved[slot] = 0;
        if (t->now.saved[slot] > deepest)
            deepest = t->now.saved[slot];
    }
    t->deepest_save = deepest;
    int32_t base = state->depth;
    if (has_pointer(state) && !find_base(state, deepest, &base))
        return "saved registers must lie at most 240 bytes below an aligned frame pointer";
    if (deepest > base)
        return "a register is saved below the stack pointer, and Windows has no red zone";
    bks_win64_encode_allocate(&t->encoder, 0, (uint32_t)(base - WORD));
    for (unsigned slot = 0; slot < SLOT_LIMIT; slot++)
        if (t->now.saved[slot])
            bks_win64_encode_save(&t->encoder, 0, slot, distance_to(base, t->now.saved[slot]));
    /* Last, and so undone first, while the register still points into this frame. */
    if (has_pointer(state))
        bks_win64_encode_pointer(&t->encoder, 0, (unsigned)state->pointer,
                                 (uint32_t)(base - state->pointer_depth));
    return NULL;
}

static bool saves(const bks_frame_op *op) {
    return op->saved_depth &&
           (op->step.operation == BKS_FRAME_PUSH || op->step.operation == BKS_FRAME_SAVE);
}

/* From here on the stack pointer cannot be trusted, so later pushes count as saves, and the base
 * goes deep enough for them. */
static bool extend_with_pointer(translation *t, const bks_frame_op *op, uint8_t offset) {
    const bks_frame *frame = t->function->frame;
    int32_t deepest = op->after.depth;
    for (const bks_frame_op *later = op; later < frame->ops + frame->prologue_count; later++)
        if (saves(later) && later->saved_depth > deepest)
            deepest = later->saved_depth;
    if (t->base || !find_base(&op->after, deepest, &t->base))
        return false;
    bks_win64_encode_allocate(&t->encoder, offset, (uint32_t)(t->base - op->after.depth));
    bks_win64_encode_pointer(&t->encoder, offset, (unsigned)op->step.reg,
                             (uint32_t)(t->base - op->after.pointer_depth));
    return true;
}

/* Adds a step to the prolog, if it can be one of its instructions. */
static bool extend(translation *t, const bks_frame_op *op, int32_t growth) {
    if (!t->is_in_prolog || offset_of(t, op) > BKS_WIN64_MAX_PROLOG ||
        op >= t->function->frame->ops + t->function->frame->prologue_count ||
        !bks_win64_has_room(&t->encoder))
        return false;
    uint8_t offset = (uint8_t)offset_of(t, op);
    unsigned slot = (unsigned)op->step.reg;
    if (op->step.operation == BKS_FRAME_SET_POINTER)
        return extend_with_pointer(t, op, offset);
    if (op->step.operation == BKS_FRAME_SAVE || has_pointer(&op->after)) {
        t->base = t->base ? t->base : op->after.depth;
        if (op->saved_depth > t->base)
            return false;
        bks_win64_encode_save(&t->encoder, offset, slot, distance_to(t->base, op->saved_depth));
    } else if (t->base) {
        return false;
    } else if (op->saved_depth) {
        bks_win64_encode_push(&t->encoder, offset, slot);
    } else {
        bks_win64_encode_allocate(&t->encoder, offset, (uint32_t)growth);
    }
    return true;
}

/* Returns whether the step changes what the tables must say. */
static bool play(translation *t, const bks_frame_op *op) {
    const bks_frame_state before = t->now.state;
    t->now.state = op->after;
    if (op->saved_depth)
        t->now.saved[op->step.reg] = saves(op) ? op->saved_depth : 0;
    if (saves(op) && op->saved_depth > t->deepest_save)
        t->deepest_save = op->saved_depth;
    /* A slot keeps its value until the epilogue frees it. Then anything may overwrite it. */
    bool only_loads = t->in_epilogue && op->step.operation == BKS_FRAME_RESTORE;
    bool frees_slots = t->in_epilogue && op->after.depth < t->deepest_save;
    return (op->saved_depth && !only_loads) || frees_slots || before.pointer != op->after.pointer ||
           (!has_pointer(&before) && before.depth != op->after.depth);
}

static bool only_pops_remain(const translation *t, uint32_t offset) {
    uint8_t copy[LONGEST_EPILOG];
    const uint8_t *code = (const uint8_t *)t->region->code.write + t->function->offset + offset;
    bks_span rest = {code, bks_min(t->function->size - offset, sizeof copy)};
    /* Adopted code has no other blocks, and may not be readable. */
    if (!t->region->rodata.address || !t->region->code.write) {
        if (bks_os_guarded_read(bks_address(code), copy, rest.size) != BKS_OK)
            return false;
        rest.data = copy;
    }
    size_t pops;
    return bks_win64_pops_and_returns(rest, &pops) &&
           (size_t)t->now.state.depth == (pops + 1) * WORD;
}

/* Plays the steps of the instruction that ends where *next does. */
static bool play_instruction(translation *t, const bks_frame_op **next, const bks_frame_op *end) {
    bool needs_entry = false;
    uint32_t offset = offset_of(t, *next);
    for (; *next < end && offset_of(t, *next) == offset; ++*next) {
        const bks_frame_op *op = *next;
        if (op->step.operation == BKS_FRAME_EPILOGUE || op->step.operation == BKS_FRAME_EXIT)
            break;
        int32_t growth = op->after.depth - t->now.state.depth;
        if (play(t, op) && (needs_entry || !extend(t, op, growth)))
            needs_entry = true;
    }
    return needs_entry;
}

static const char *translate_epilogue(translation *t, const bks_frame_op **next,
                                      const bks_frame_op *end) {
    const shape body = t->now;
    const char *refusal = NULL;
    bool is_plain = false;
    bool is_split = false;
    t->in_epilogue = true;
    for (++*next; !refusal && *next < end && (*next)->step.operation != BKS_FRAME_EXIT;) {
        uint32_t offset = offset_of(t, *next);
        if (!play_instruction(t, next, end) || is_plain)
            continue;
        is_plain = only_pops_remain(t, offset);
        is_split |= !is_plain;
        refusal = is_plain ? NULL : restate(t, offset);
    }
    t->in_epilogue = false;
    t->now = body;
    if (refusal || *next == end)
        return refusal;
    uint32_t resumes = offset_of(t, (*next)++);
    return is_split ? restate(t, resumes) : NULL;
}

bks_status bks_frame_write_win64(const bks_region *region, const bks_function *function,
                                 bks_win64_output *output, bks_error *error) {
    const bks_frame *frame = function->frame;
    translation t = {.region = region,
                     .function = function,
                     .output = output,
                     .now.state = bks_frame_entry_state(frame->cpu),
                     .is_in_prolog = true,
                     .has_handler = frame->personality != 0};
    const char *refusal = NULL;
    const bks_frame_op *end = frame->ops + frame->count;
    for (const bks_frame_op *op = frame->ops; op < end; op++)
        if (op->step.operation == BKS_FRAME_MOVE_RETURN)
            refusal = moved_return;
    for (const bks_frame_op *next = frame->ops; next < end && !refusal;) {
        uint32_t offset = offset_of(&t, next);
        if (next->step.operation == BKS_FRAME_EPILOGUE)
            refusal = translate_epilogue(&t, &next, end);
        else if (play_instruction(&t, &next, end))
            refusal = restate(&t, offset);
    }
    if (refusal)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "Win64 tables cannot describe the frame of function %s: %s",
                        function->name ? function->name : "without a name", refusal);
    end_entry(&t, function->size);
    return BKS_OK;
}

/* Returns NULL, or why the row has no shape. A register that is lost stays unmentioned. */
static const char *shape_of(const bks_row *row, shape *result) {
    *result = (shape){.state = bks_frame_entry_state(&bks_cpu_win64)};
    if (row->cfa.kind != BKS_RULE_REGISTER || row->cfa.source == BKS_X86_RAX ||
        row->cfa.offset % WORD)
        return "Win64's tables need a frame pointer where the stack is realigned";
    if (!bks_same_rule(row->rules[BKS_X86_RIP], bks_rule_of(BKS_RULE_AT_CFA, 0, -WORD)))
        return moved_return;
    result->state.depth = row->cfa.offset;
    if (row->cfa.source != BKS_X86_RSP) {
        result->state.pointer = row->cfa.source;
        result->state.pointer_depth = row->cfa.offset;
    }
    for (uint64_t left = row->ruled & ~BKS_BIT(BKS_X86_RIP); left; left &= left - 1) {
        bks_rule rule = row->rules[bks_lowest_bit(left)];
        if (rule.kind == BKS_RULE_AT_CFA && rule.offset % WORD == 0)
            result->saved[bks_lowest_bit(left)] = rule.offset ? -rule.offset : BKS_SAVED_AT_CFA;
        else if (rule.kind != BKS_RULE_UNDEFINED)
            return "Win64's tables need registers to be saved within the frame";
    }
    return NULL;
}

/* Whether the entry in hand serves for `next` too. It does while the slots of registers that have
 * been loaded again still hold them, and fewer entries mean fewer jumps that seem to leave one. */
static bool is_served(const shape *stated, const shape *next) {
    bool is_same =
        stated->state.depth == next->state.depth && stated->state.pointer == next->state.pointer;
    for (unsigned slot = 0; slot < SLOT_LIMIT && is_same; slot++)
        is_same = !next->saved[slot] || next->saved[slot] == stated->saved[slot];
    return is_same;
}

/* Where the code that every unwinder takes for an epilog ends, with its padding; or `offset`. */
static uint32_t skip_epilog(const translation *t, bks_span code, uint32_t offset) {
    bks_span rest = {code.data + offset, code.size - offset};
    size_t pops;
    if (!code.data || has_pointer(&t->now.state) || !bks_win64_pops_and_returns(rest, &pops) ||
        (size_t)t->now.state.depth != (pops + 1) * WORD)
        return offset;
    bks_effect e;
    for (size_t count = 0;
         bks_x86_classify((bks_span){code.data + offset, code.size - offset}, &e) &&
         (count <= pops || bks_effect_is_padding(&e));
         count++)
        offset += e.length;
    return offset;
}

/* Returns NULL, or why the code from `offset` on gets no entry. */
static const char *state_row(translation *t, const bks_row *row, uint32_t offset, bks_span code,
                             uint32_t *served) {
    const shape stated = t->now;
    const char *refusal = shape_of(row, &t->now);
    bool is_open = t->start <= offset && t->encoder.header.slot_count;
    if (!refusal && is_open) {
        *served = skip_epilog(t, code, offset);
        if (*served > offset || is_served(&stated, &t->now)) {
            t->now = stated;
            return NULL;
        }
    }
    if (refusal)
        return refusal;
    if (t->start > offset)
        t->start = offset;
    return restate(t, offset);
}

const char *bks_derived_write_win64(const bks_region *region, const bks_function *function,
                                    const bks_region_frames *frames, bks_win64_output *output,
                                    uint32_t *offset) {
    static const bks_frame no_handler;
    const bks_function bare = {function->name, function->offset, function->size, &no_handler};
    const bks_derived_function *derived = bks_region_frames_of(frames, region, function);
    translation t = {.region = region, .function = &bare, .output = output, .start = UINT32_MAX};
    const char *first_refusal = NULL;
    uint32_t served = 0;
    for (size_t i = 0; i < derived->stretch_count; i++) {
        bks_row row;
        bool has_row = bks_derived_row(&frames->derivation, derived, i, &row);
        if (!has_row && frames->follows_chain)
            bks_region_chain_row(&bks_cpu_win64, &row);
        uint32_t at = (uint32_t)bks_max(row.start - derived->start, served);
        const char *refusal = NULL;
        for (bool again = has_row || frames->follows_chain;
             again && at < row.end - derived->start;) {
            refusal = state_row(&t, &row, at, derived->code, &served);
            again = served > at;
            at = (uint32_t)bks_max(at, served);
        }
        if (refusal || (!has_row && !frames->follows_chain)) {
            end_entry(&t, at);
            t.start = UINT32_MAX;
        }
        if (refusal && !first_refusal) {
            first_refusal = refusal;
            *offset = at;
        }
    }
    end_entry(&t, function->size);
    return first_refusal;
}
