#include "derive/flow.h"

/* A branch into a block runs its first part again, so blocks are kept short. */
enum { LONGEST_BLOCK = 16, MAX_BLOCKS = 1 << 19, MAX_PASSES = 8 };
enum { CELLS_PER_STEP = 16, CALL_ALIGNMENT = 16, WORD = 8 };

typedef struct block {
    uint64_t address;
    bool is_queued;
    bks_trail trail;
} block;

static block *block_at(const bks_flow *flow, uint32_t number) {
    return &BKS_ITEMS(flow->blocks, block)[number - 1];
}

bks_part *bks_flow_part(bks_flow *flow, uint64_t address) {
    for (bks_part *part = flow->parts; part < flow->parts + flow->part_count; part++)
        if (address - part->function->start < part->function->code.size)
            return part;
    return NULL;
}

bks_cell *bks_flow_cell(bks_flow *flow, uint64_t address) {
    const bks_part *part = bks_flow_part(flow, address);
    return part ? bks_part_cells(flow, part) + (address - part->function->start) : NULL;
}

static bks_part *add_part(bks_flow *flow, bks_derived_function *function) {
    size_t first = BKS_ITEM_COUNT(flow->cells, bks_cell);
    if (flow->part_count == BKS_MAX_PARTS ||
        first + function->code.size > BKS_LARGEST_DERIVED_FUNCTION ||
        !bks_write_zeros(&flow->cells, function->code.size * sizeof(bks_cell)))
        return NULL;
    flow->budget -= (int64_t)(function->code.size / CELLS_PER_STEP);
    flow->parts[flow->part_count] = (bks_part){function, first, false, false};
    return &flow->parts[flow->part_count++];
}

static bool has_entry_sp(const bks_machine *m) {
    return bks_same_value(bks_machine_get(m, m->cpu->sp), bks_sum(m->cpu->sp, 0));
}

bool bks_is_frameless(const bks_machine *m) {
    const bks_cpu *cpu = m->cpu;
    bks_value address = cpu->call_push ? bks_machine_load(m, bks_sum(cpu->sp, 0))
                                       : bks_machine_get(m, cpu->return_slot);
    return has_entry_sp(m) && bks_same_value(address, bks_sum(cpu->return_slot, 0));
}

bool bks_is_bad_return(const bks_machine *m, const bks_effect *effect) {
    const bks_cpu *cpu = m->cpu;
    bks_value sp = bks_machine_get(m, cpu->sp);
    if (!sp.kind || sp.base == BKS_MOVED_STACK)
        return false;
    if (sp.base != cpu->sp || sp.offset < 0)
        return true;
    /* A helper may have kept its return address where the machine does not look. */
    return !bks_same_value(bks_machine_destination(m, effect), bks_sum(cpu->return_slot, 0)) &&
           (sp.offset || !cpu->call_push);
}

bool bks_is_misaligned(const bks_machine *m) {
    bks_value sp = bks_machine_get(m, m->cpu->sp);
    return sp.kind && sp.base == m->cpu->sp && (sp.offset - m->cpu->call_push) % CALL_ALIGNMENT;
}

/* Without the room for stores that is not in use, which is the last of it. */
static void copy_trail(bks_trail *to, const bks_trail *from) {
    memcpy(to, from,
           offsetof(bks_trail, machine.stores) + from->machine.store_count * sizeof(bks_store));
}

static void enqueue(bks_flow *flow, uint32_t number) {
    block *b = block_at(flow, number);
    if (!b->is_queued)
        bks_write_u32(&flow->queue, number);
    b->is_queued = true;
}

/* Returns the block's number, or 0. */
static uint32_t add_block(bks_flow *flow, uint64_t address, const bks_trail *trail) {
    size_t count = BKS_ITEM_COUNT(flow->blocks, block);
    if (count == MAX_BLOCKS)
        flow->budget = 0;
    block *made = count < MAX_BLOCKS ? bks_write_space(&flow->blocks, sizeof *made) : NULL;
    if (!made)
        return 0;
    made->address = address;
    made->is_queued = false;
    copy_trail(&made->trail, trail);
    return (uint32_t)count + 1;
}

static inline void update_row(bks_flow *flow, bks_trail *trail) {
    uint64_t touched = trail->machine.touched;
    trail->machine.touched = 0;
    if (touched &&
        (!trail->row || (touched & bks_numbered_row(flow->derivation, trail->row)->watched)))
        trail->row = bks_flow_row_of(flow, &trail->machine);
}

static bool is_local_call(const bks_part *part, const bks_effect *e, uint64_t address) {
    return e->kind == BKS_EFFECT_CALL && bks_effect_target(e, address) - part->function->start - 1 <
                                             part->function->code.size - 1;
}

/* A call to the next instruction is a way to push the PC. */
static bool decode(const bks_flow *flow, const bks_part *part, uint64_t address, bks_effect *e) {
    const bks_cpu *cpu = flow->cpu;
    if (!bks_function_decode(cpu, part->function, address, e))
        return false;
    if (e->kind == BKS_EFFECT_CALL && !e->offset && cpu->call_push &&
        address + e->length - part->function->start < part->function->code.size) {
        e->kind = BKS_EFFECT_STORE;
        e->reg = BKS_NO_SLOT;
        e->base = e->moved = cpu->sp;
        e->offset = e->step = -WORD;
        e->width = WORD;
    } else if (e->kind == BKS_EFFECT_CALL && flow->odd_helpers.size &&
               is_local_call(part, e, address)) {
        e->written |= bks_flow_written_by(flow, bks_effect_target(e, address));
    }
    return true;
}

/* Runs the instruction that ends at `next`. After a branch, call choose_branch(). */
static void step(bks_flow *flow, bks_trail *trail, const bks_effect *e, uint64_t next) {
    bks_machine_step(&trail->machine, e);
    update_row(flow, trail);
    if (bks_effect_is_call(e) || (e->kind == BKS_EFFECT_BREAKPOINT && !trail->is_after_call)) {
        trail->last_call = next;
        trail->is_after_call = true;
    }
    if (trail->is_after_call && bks_effect_is_padding(e))
        trail->padded_call = trail->last_call;
    else if (!bks_effect_is_call(e))
        trail->is_after_call = false;
    flow->budget--;
}

static void choose_branch(bks_flow *flow, bks_trail *trail, const bks_effect *e, bool is_taken) {
    if (trail->machine.compared == BKS_NO_SLOT)
        return;
    bks_machine_branch(&trail->machine, e, is_taken);
    update_row(flow, trail);
}

/* Makes a block begin at an instruction that another has run. */
BKS_NOINLINE static uint32_t split(bks_flow *flow, const bks_part *part, uint32_t owner,
                                   uint64_t address) {
    bks_trail trail;
    copy_trail(&trail, &block_at(flow, owner)->trail);
    bks_effect e;
    for (uint64_t at = block_at(flow, owner)->address;
         at < address && decode(flow, part, at, &e);) {
        at += e.length;
        step(flow, &trail, &e, at);
        if (e.kind == BKS_EFFECT_BRANCH)
            choose_branch(flow, &trail, &e, false);
    }
    return add_block(flow, address, &trail);
}

static void arrive(bks_flow *flow, const bks_part *part, uint64_t address, const bks_trail *trail) {
    bks_cell *cell = bks_part_cells(flow, part) + (address - part->function->start);
    if (!cell->block) {
        cell->block = add_block(flow, address, trail);
        if (cell->block)
            enqueue(flow, cell->block);
        return;
    }
    uint32_t number = cell->block;
    if (block_at(flow, number)->address != address)
        number = split(flow, part, number, address);
    if (!number)
        return;
    cell->block = number;
    bks_trail *there = &block_at(flow, number)->trail;
    if (there->row != trail->row && bks_flow_disagrees(flow, there, trail))
        return;
    if (trail->helper && there->helper != trail->helper && there->helper != BKS_ANY_HELPER) {
        there->helper = there->helper ? BKS_ANY_HELPER : trail->helper;
        enqueue(flow, number);
    }
    there->is_after_call &= trail->is_after_call;
    if (bks_machine_meet(&there->machine, &trail->machine)) {
        update_row(flow, there);
        enqueue(flow, number);
    }
}

/* Returns the part that the target is in, if it is one. */
static bks_part *jump_out(bks_flow *flow, uint64_t target, const bks_trail *trail) {
    bks_derived_function *other = bks_derived_holding(flow->derivation, target);
    bool is_to_start = !other || other->start == target;
    if (bks_is_frameless(&trail->machine)) {
        if (trail->machine.reloaded)
            flow->returns |= !trail->is_in_gap; /* by a tail call */
        else
            flow->looks_like_part |= !is_to_start && !trail->is_in_gap;
        return NULL;
    }
    /* A branch that is never taken may lead past the function's end, to the start of the next. */
    if (!other || !trail->row || (is_to_start && other->basis == BKS_RETURNS))
        return NULL;
    return add_part(flow, other);
}

static void jump(bks_flow *flow, uint64_t target, const bks_trail *trail) {
    bks_part *part = bks_flow_part(flow, target);
    if (!part)
        part = jump_out(flow, target, trail);
    if (!part)
        return;
    part->is_start_reached |= target == part->function->start;
    arrive(flow, part, target, trail);
}

static void begin_at_entry(bks_flow *flow, const bks_part *part, uint64_t address, bool is_in_gap) {
    bks_trail entry = {.is_in_gap = is_in_gap, .row = flow->entry_row};
    entry.helper = address == flow->parts->function->start ? 0 : address;
    bks_machine_init_at_entry(&entry.machine, flow->cpu);
    arrive(flow, part, address, &entry);
}

static void note_call(bks_flow *flow, const bks_part *part, const bks_trail *trail,
                      const bks_effect *e, uint64_t address) {
    if (is_local_call(part, e, address))
        begin_at_entry(flow, part, bks_effect_target(e, address), trail->is_in_gap);
    if (trail->is_in_gap || e->reg != BKS_NO_SLOT)
        return;
    if (flow->derivation->flags & BKS_DERIVE_ONLY_CHAINS)
        flow->calls_unlinked |= !bks_machine_is_linked(&trail->machine);
    flow->looks_like_part |= bks_is_misaligned(&trail->machine) && trail->machine.store_count <= 1;
}

static void note_return(bks_flow *flow, const bks_part *part, const bks_trail *trail,
                        const bks_effect *e) {
    if (e->kind != BKS_EFFECT_RETURN || !bks_is_bad_return(&trail->machine, e)) {
        flow->returns |= !trail->is_in_gap;
        if (trail->helper)
            bks_flow_leave_helper(flow, trail, e);
        return;
    }
    flow->parts[part - flow->parts].returns_badly = true;
    if (!bks_flow_suspect(flow, trail, trail) && !trail->is_in_gap)
        flow->problem = "it returns with the stack in another state than it found it";
}

static void note_indirect_jump(bks_flow *flow, const bks_part *part, const bks_trail *trail,
                               const bks_effect *e) {
    const bks_machine *m = &trail->machine;
    if (bks_same_value(bks_machine_destination(m, e), bks_sum(flow->cpu->return_slot, 0))) {
        note_return(flow, part, trail, e);
        return;
    }
    bool is_frameless = bks_is_frameless(m);
    flow->has_indirect_jump = true;
    bks_flow_add_candidate(flow, is_frameless ? BKS_AT_FRAMELESS_JUMP : BKS_AT_JUMP, trail);
    if (!is_frameless || !m->reloaded)
        bks_flow_note_jump_row(flow, trail->row, trail->is_in_gap);
}

static void branch(bks_flow *flow, bks_trail *trail, const bks_effect *e, uint64_t target) {
    bks_value sp = bks_machine_get(&trail->machine, flow->cpu->sp);
    trail->sp_at_branch = sp.base == flow->cpu->sp ? sp.offset : 0;
    if (trail->machine.compared == BKS_NO_SLOT) {
        jump(flow, target, trail);
        return;
    }
    bks_trail taken = *trail;
    choose_branch(flow, &taken, e, true);
    jump(flow, target, &taken);
    choose_branch(flow, trail, e, false);
}

/* Returns whether the next instruction follows. */
static bool run_instruction(bks_flow *flow, const bks_part *part, bks_trail *trail,
                            const bks_effect *e, uint64_t address) {
    uint64_t next = address + e->length;
    step(flow, trail, e, next);
    switch (e->kind) {
    case BKS_EFFECT_SET:
    case BKS_EFFECT_ENTER:
        if (!flow->links && !trail->is_in_gap &&
            (e->reg == flow->cpu->fp || e->kind == BKS_EFFECT_ENTER))
            flow->links = bks_machine_is_linked(&trail->machine);
        return true;
    case BKS_EFFECT_REFERENCE: {
        bks_cell *cell = bks_flow_cell(flow, bks_effect_target(e, address));
        if (cell)
            cell->is_referenced = true;
        return true;
    }
    case BKS_EFFECT_CALL:
    case BKS_EFFECT_INDIRECT_CALL:
        note_call(flow, part, trail, e, address);
        if (e->reg == BKS_NO_SLOT)
            bks_flow_add_candidate(flow, BKS_AT_CALL, trail);
        return bks_flow_comes_back(flow, part, trail, next);
    case BKS_EFFECT_BREAKPOINT:
        return bks_flow_comes_back(flow, part, trail, next);
    case BKS_EFFECT_BRANCH:
        branch(flow, trail, e, bks_effect_target(e, address));
        return true;
    case BKS_EFFECT_JUMP:
        jump(flow, bks_effect_target(e, address), trail);
        return false;
    case BKS_EFFECT_INDIRECT_JUMP:
        note_indirect_jump(flow, part, trail, e);
        return false;
    case BKS_EFFECT_RETURN:
        note_return(flow, part, trail, e);
        return false;
    case BKS_EFFECT_TRAP:
        return false;
    default:
        return true;
    }
}

static void run_block(bks_flow *flow, uint32_t number) {
    bks_trail trail;
    copy_trail(&trail, &block_at(flow, number)->trail);
    uint64_t address = block_at(flow, number)->address;
    const bks_part *part = bks_flow_part(flow, address);
    const bks_derived_function *function = part->function;
    bool is_first_run = !bks_part_cells(flow, part)[address - function->start].length;
    block_at(flow, number)->is_queued = false;
    for (unsigned count = 0; address - function->start < function->code.size; count++) {
        bks_cell *cell = bks_part_cells(flow, part) + (address - function->start);
        bool begins_block = cell->block && block_at(flow, cell->block)->address == address;
        /* Two runs can also meet where instructions overlap. */
        bool is_shared = cell->block && is_first_run;
        if (count && (count == LONGEST_BLOCK || begins_block || is_shared)) {
            arrive(flow, part, address, &trail);
            return;
        }
        bks_effect e;
        if (!decode(flow, part, address, &e))
            return;
        cell->block = number;
        cell->row = trail.row;
        cell->length = e.length;
        flow->has_rowless_code |= !trail.row;
        if (!run_instruction(flow, part, &trail, &e, address))
            return;
        address += e.length;
    }
}

static void drain(bks_flow *flow) {
    while (flow->queue.size && flow->budget > 0) {
        flow->queue.size -= sizeof(uint32_t);
        run_block(flow, BKS_ITEMS(flow->queue, uint32_t)[BKS_ITEM_COUNT(flow->queue, uint32_t)]);
    }
}

void bks_flow_from(bks_flow *flow, uint64_t address, const bks_trail *trail) {
    arrive(flow, bks_flow_part(flow, address), address, trail);
    drain(flow);
}

static void run_pass(bks_flow *flow, bks_derived_function *function) {
    flow->part_count = flow->cells.size = flow->blocks.size = flow->queue.size = 0;
    flow->candidates.size = 0;
    flow->must_restart = flow->returns = flow->has_indirect_jump = flow->looks_like_part = false;
    flow->links = flow->calls_unlinked = flow->has_rowless_code = flow->has_new_helper = false;
    flow->jump_row = 0;
    flow->problem = NULL;
    flow->suspicion = 0;
    if (!function->code.data || !add_part(flow, function)) {
        flow->problem = function->code.data ? "it is over 16 MiB long" : "its code cannot be read";
        return;
    }
    begin_at_entry(flow, flow->parts, function->start, false);
    if (flow->blocks.size)
        bks_flow_add_candidate(flow, BKS_AT_ENTRY, &block_at(flow, 1)->trail);
    drain(flow);
    if (!flow->must_restart && !flow->suspicion && !flow->problem && !flow->has_new_helper)
        bks_flow_fill_gaps(flow);
}

static bool seems_a_part(const bks_flow *flow) {
    if (flow->derivation->flags & BKS_DERIVE_ONLY_CHAINS)
        return !flow->links || flow->calls_unlinked;
    return flow->looks_like_part && !bks_flow_is_jit(flow);
}

static void check_result(bks_flow *flow, uint64_t suspected) {
    const bks_part *part = bks_flow_part(flow, suspected);
    const bks_cell *cell =
        part ? bks_flow_cell(flow, bks_flow_skip_padding(flow, part, suspected)) : NULL;
    if (flow->budget <= 0 || flow->must_restart || flow->has_new_helper)
        flow->problem = "its paths are too many to follow";
    else if (cell && !cell->length && !flow->has_indirect_jump)
        flow->problem = "its paths disagree on the size of the frame";
    else if (!flow->returns && seems_a_part(flow))
        flow->problem = "it seems to be a part of another function";
}

/* Returns the latest call that was blamed on a mere suspicion, or 0. */
static uint64_t run_passes(bks_flow *flow, bks_derived_function *function) {
    uint64_t suspected = 0;
    flow->blamed.size = 0;
    for (unsigned pass = 1; pass <= MAX_PASSES && flow->budget > 0; pass++) {
        flow->may_blame = pass < MAX_PASSES && !flow->trusts_calls;
        run_pass(flow, function);
        if (flow->has_new_helper) /* which may be what the calls were blamed for */
            flow->blamed.size = suspected = 0;
        else if (!flow->must_restart && flow->suspicion && bks_flow_blame(flow, flow->suspicion))
            suspected = flow->suspicion;
        else if (!flow->must_restart)
            break;
    }
    return suspected;
}

void bks_flow_run(bks_flow *flow, bks_derived_function *function) {
    flow->odd_helpers.size = 0;
    flow->trusts_calls = flow->needs_proof = flow->has_doubted_call = false;
    check_result(flow, run_passes(flow, function));
    if (bks_flow_is_jit(flow) && flow->has_doubted_call && flow->has_rowless_code) {
        flow->trusts_calls = flow->needs_proof = true;
        check_result(flow, run_passes(flow, function));
    }
    flow->has_failed |= flow->cells.failed || flow->blocks.failed || flow->queue.failed ||
                        flow->candidates.failed || flow->blamed.failed || flow->odd_helpers.failed;
}

void bks_flow_deinit(bks_flow *flow) {
    bks_writer_deinit(&flow->cells);
    bks_writer_deinit(&flow->blocks);
    bks_writer_deinit(&flow->queue);
    bks_writer_deinit(&flow->candidates);
    bks_writer_deinit(&flow->blamed);
    bks_writer_deinit(&flow->odd_helpers);
}
