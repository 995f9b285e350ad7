/* Plays a frame's steps through, and refuses those that no table could describe truthfully. */
#include "jit/frame.h"

#include <stdlib.h>

#include "base/sized.h"
#include "os/self.h"

enum { WORD = 8, MAX_DEPTH = 1 << 30, MAX_STEPS = 1 << 20 };
enum { REGISTER_LIMIT = 96 }; /* above the DWARF numbers of any host's vector registers */

typedef struct machine {
    bks_frame_state state;
    int32_t saved[REGISTER_LIMIT]; /* the depth of each caller's value, or 0 */
    bool has_moved_return;         /* it is not where the call left it */
} machine;

typedef struct player {
    const bks_cpu *cpu;
    machine now, body;
    bool in_epilogue;
} player;

/* Each function that plays a step returns NULL, or why it is refused. */

static const char *move_stack(player *p, int64_t depth) {
    if (depth < (p->now.has_moved_return ? 0 : p->cpu->call_push))
        return "it frees more than the frame holds";
    if (depth > MAX_DEPTH)
        return "the frame is over 1 GiB";
    if (depth % WORD)
        return "the stack pointer must move by a multiple of 8";
    p->now.state.depth = (int32_t)depth;
    return NULL;
}

static bool is_vector(const bks_cpu *cpu, int32_t reg) {
    return reg >= cpu->vector_first && reg < cpu->vector_first + cpu->vector_count;
}

static bool is_general(const bks_cpu *cpu, int32_t reg) {
    return reg >= 0 && reg < cpu->general_count && reg != cpu->sp && reg != cpu->pc;
}

static int32_t width_of(const bks_cpu *cpu, int32_t reg) {
    return is_vector(cpu, reg) ? cpu->slotted_size : WORD;
}

static bool belongs_to_caller(const bks_cpu *cpu, int32_t reg) {
    unsigned slot = bks_cpu_slot(cpu, (uint64_t)reg);
    return slot != BKS_NO_SLOT && (slot == cpu->return_slot || (cpu->preserved & BKS_BIT(slot)));
}

static const char *save(player *p, bks_frame_op *op, int64_t depth) {
    int32_t reg = op->step.reg;
    int32_t width = width_of(p->cpu, reg);
    if (depth % WORD || depth > MAX_DEPTH || depth < -MAX_DEPTH)
        return "a register must be saved within 1 GiB, at a multiple of 8";
    if (depth > 0 && !p->now.has_moved_return && depth - width < p->cpu->call_push)
        return "it overwrites the return address";
    for (int32_t other = 0; other < REGISTER_LIMIT; other++) {
        int32_t taken = p->now.saved[other] & ~BKS_SAVED_AT_CFA;
        if (p->now.saved[other] && other != reg && depth > taken - width_of(p->cpu, other) &&
            taken > depth - width)
            return "another register is saved there";
    }
    if (p->now.saved[reg] || !belongs_to_caller(p->cpu, reg))
        return NULL;
    op->saved_depth = p->now.saved[reg] = depth ? (int32_t)depth : BKS_SAVED_AT_CFA;
    return NULL;
}

static void restore(player *p, bks_frame_op *op) {
    op->saved_depth = p->now.saved[op->step.reg];
    p->now.saved[op->step.reg] = 0;
    if (p->now.state.pointer == op->step.reg)
        p->now.state.pointer = BKS_NO_FRAME_POINTER;
}

static const char *pop(player *p, bks_frame_op *op) {
    int32_t depth = p->now.state.depth;
    if (p->now.saved[op->step.reg] == depth)
        restore(p, op);
    for (int32_t other = 0; other < REGISTER_LIMIT; other++)
        if (p->now.saved[other] == depth)
            return "another register is saved there";
    return move_stack(p, depth - WORD);
}

static const char *set_pointer(player *p, const bks_frame_step *step) {
    int64_t depth = (int64_t)p->now.state.depth - step->bytes;
    if (p->now.state.pointer != BKS_NO_FRAME_POINTER)
        return "the frame has a frame pointer already";
    if (!p->now.saved[step->reg] || step->reg == p->cpu->return_slot)
        return "a frame pointer must be a callee-saved register that has been saved";
    if (depth < 0 || depth > MAX_DEPTH)
        return "the frame pointer must point into the frame";
    p->now.state.pointer = step->reg;
    p->now.state.pointer_depth = (int32_t)depth;
    return NULL;
}

static const char *play_register(player *p, bks_frame_op *op) {
    bks_frame_step *step = &op->step;
    if (step->reg == BKS_REGISTER_FP)
        step->reg = p->cpu->fp;
    bool is_store = step->operation == BKS_FRAME_SAVE || step->operation == BKS_FRAME_RESTORE;
    if (!is_general(p->cpu, step->reg) && !(is_store && is_vector(p->cpu, step->reg)))
        return "it cannot use that register";
    if (step->operation == BKS_FRAME_SET_POINTER)
        return set_pointer(p, step);
    if (step->operation == BKS_FRAME_SAVE)
        return save(p, op, (int64_t)p->now.state.depth - step->bytes);
    if (step->operation == BKS_FRAME_RESTORE) {
        if (!p->now.saved[step->reg] && belongs_to_caller(p->cpu, step->reg))
            return "the register has not been saved";
        restore(p, op);
        return NULL;
    }
    if (!p->cpu->call_push)
        return "this CPU has no push or pop; use ALLOCATE and SAVE";
    if (step->operation == BKS_FRAME_POP)
        return pop(p, op);
    const char *refusal = move_stack(p, p->now.state.depth + WORD);
    return refusal ? refusal : save(p, op, p->now.state.depth);
}

static const char *move_return(player *p, bks_frame_op *op) {
    const bks_cpu *cpu = p->cpu;
    int32_t reg = op->step.reg;
    if (reg == BKS_REGISTER_FP)
        reg = op->step.reg = cpu->fp;
    p->now.saved[cpu->return_slot] = 0;
    p->now.has_moved_return = true;
    if (reg != BKS_REGISTER_SP && reg != cpu->sp) {
        p->now.has_moved_return = reg != cpu->return_slot;
        return is_general(cpu, reg) ? NULL : "it cannot use that register";
    }
    op->step.reg = cpu->return_slot;
    const char *refusal = save(p, op, (int64_t)p->now.state.depth - op->step.bytes);
    if (cpu->call_push && op->saved_depth == cpu->call_push) {
        p->now.saved[cpu->return_slot] = 0;
        p->now.has_moved_return = false;
    }
    return refusal;
}

static const char *leave(player *p) {
    if (!p->in_epilogue)
        return "no epilogue has begun";
    if (p->now.state.depth > p->cpu->call_push || p->now.state.pointer != BKS_NO_FRAME_POINTER)
        return "the epilogue does not take the whole frame down";
    p->now = p->body;
    p->in_epilogue = false;
    return NULL;
}

static const char *play(player *p, bks_frame_op *op) {
    bks_frame_state *state = &p->now.state;
    int64_t bytes = op->step.bytes;
    switch (op->step.operation) {
    case BKS_FRAME_PUSH:
    case BKS_FRAME_POP:
    case BKS_FRAME_SAVE:
    case BKS_FRAME_RESTORE:
    case BKS_FRAME_SET_POINTER:
        return play_register(p, op);
    case BKS_FRAME_ALLOCATE:
        return bytes < 0 ? "its size is negative" : move_stack(p, state->depth + bytes);
    case BKS_FRAME_FREE:
        return bytes < 0 ? "its size is negative" : move_stack(p, state->depth - bytes);
    case BKS_FRAME_RESET_STACK:
        if (state->pointer == BKS_NO_FRAME_POINTER)
            return "the frame has no frame pointer";
        return move_stack(p, state->pointer_depth - bytes);
    case BKS_FRAME_SIGN:
    case BKS_FRAME_AUTHENTICATE:
        if (!p->cpu->signs_returns)
            return "this CPU does not sign return addresses";
        if (state->is_signed == (op->step.operation == BKS_FRAME_SIGN))
            return "signing and authenticating must alternate";
        state->is_signed = !state->is_signed;
        return NULL;
    case BKS_FRAME_EPILOGUE:
        if (p->in_epilogue)
            return "the last epilogue has no EXIT";
        p->body = p->now;
        p->in_epilogue = true;
        return NULL;
    case BKS_FRAME_EXIT:
        return leave(p);
    case BKS_FRAME_MOVE_RETURN:
        return move_return(p, op);
    }
    return "it has no operation";
}

/* Offsets from the end are negative, so as unsigned numbers they sort last. */
static bks_status play_all(bks_frame *frame, size_t inherited, bks_error *error) {
    player p = {.cpu = frame->cpu, .now.state = bks_frame_entry_state(frame->cpu)};
    for (size_t i = 0; i < frame->count; i++) {
        bks_frame_op *op = &frame->ops[i];
        if (op->step.operation > BKS_FRAME_MOVE_RETURN)
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "frame step %zu: its operation is unknown", i - inherited);
        const char *refusal = play(&p, op);
        if (i && (uint32_t)op->step.offset < (uint32_t)op[-1].step.offset)
            refusal = "it is out of order";
        if (refusal)
            return bks_fail(error, BKS_ERROR_ARGUMENT, "frame step %zu: %s", i - inherited,
                            refusal);
        op->after = p.now.state;
    }
    const char *refusal = p.in_epilogue ? leave(&p) : NULL;
    return refusal ? bks_fail(error, BKS_ERROR_ARGUMENT, "at the frame's end: %s", refusal)
                   : BKS_OK;
}

static void find_parts(bks_frame *frame) {
    const uint64_t building = BKS_BIT(BKS_FRAME_PUSH) | BKS_BIT(BKS_FRAME_ALLOCATE) |
                              BKS_BIT(BKS_FRAME_SAVE) | BKS_BIT(BKS_FRAME_SET_POINTER) |
                              BKS_BIT(BKS_FRAME_SIGN);
    size_t i = 0;
    while (i < frame->count && (building & BKS_BIT(frame->ops[i].step.operation)))
        i++;
    frame->prologue_count = i;
    while (i < frame->count && frame->ops[i].step.operation != BKS_FRAME_EPILOGUE)
        i++;
    frame->body_count = i;
}

bks_status bks_frame_create_for(const bks_cpu *cpu, const bks_frame_options *options,
                                bks_frame **frame, bks_error *error) {
    bks_frame_options o;
    BKS_TRY(BKS_IMPORT(bks_frame_options, language_data, &o, options, error));
    size_t inherited = o.inside ? o.inside->body_count : 0;
    if (o.step_count && !o.steps)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "a frame has a step count without steps");
    if (o.language_data && !o.personality)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "language data needs a personality routine");
    if (o.step_count > MAX_STEPS - inherited)
        return bks_fail(error, BKS_ERROR_LIMIT, "a frame has over %d steps", MAX_STEPS);
    bks_frame *made = calloc(1, sizeof *made + (inherited + o.step_count) * sizeof *made->ops);
    if (!made)
        return bks_fail_no_memory(error);
    made->cpu = cpu;
    made->personality = (uintptr_t)o.personality;
    made->language_data = (uintptr_t)o.language_data;
    for (; made->count < inherited; made->count++) {
        made->ops[made->count].step = o.inside->ops[made->count].step;
        made->ops[made->count].step.offset = 0;
    }
    for (size_t i = 0; i < o.step_count; i++)
        made->ops[made->count++].step = o.steps[i];
    bks_status status = play_all(made, inherited, error);
    if (status != BKS_OK) {
        free(made);
        return status;
    }
    find_parts(made);
    *frame = made;
    return BKS_OK;
}

bks_status bks_frame_create(const bks_frame_options *options, bks_frame **frame, bks_error *error) {
    return bks_frame_create_for(&BKS_HOST_CPU, options, frame, error);
}

void bks_frame_destroy(bks_frame *frame) { free(frame); }

bks_status bks_frame_check_size(const bks_frame *frame, const bks_function *function,
                                bks_error *error) {
    const char *name = function->name ? function->name : "without a name";
    uint32_t last = 0;
    for (size_t i = 0; i < frame->count; i++) {
        uint32_t offset = bks_frame_offset(&frame->ops[i], function->size);
        if (offset < last || offset > function->size)
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "the frame of function %s is longer than its %" PRIu32 " bytes of code",
                            name, function->size);
        if (offset & (frame->cpu->code_unit - 1U))
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "a frame step of function %s lies inside an instruction", name);
        last = offset;
    }
    return BKS_OK;
}
