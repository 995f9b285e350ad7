/* Code that no branch leads to: a switch's cases, landing pads, and functions within the function.
 * A trial runs one path from there with a frame that the function has elsewhere, and changes
 * nothing. It ends at the first evidence for or against that frame. */
#include "derive/flow.h"

enum { LONGEST_TRIAL = 192, LONGEST_TRIAL_OF_PAD = 32, PADDING_ALIGNMENT = 8 };

typedef enum verdict { REFUTED, DOUBTED, POSSIBLE, LIKELY, PROVED, UNDECIDED } verdict;

typedef struct trial {
    bks_flow *flow;
    const bks_candidate *candidate;
    bks_machine machine;
    uint64_t address;
    uint32_t last_row; /* where it joined other code, or 0 */
    bool has_rival;    /* which wins once this one is doubted */
    bool is_doubted, has_called, is_after_call;
} trial;

static bks_value sp_of(const bks_machine *m) { return bks_machine_get(m, m->cpu->sp); }

void bks_flow_add_candidate(bks_flow *flow, bks_candidate_kind kind, const bks_trail *trail) {
    if (!trail->row)
        return;
    BKS_FOR_EACH (bks_candidate, known, flow->candidates) {
        if (known->row == trail->row &&
            bks_same_value(sp_of(&known->machine), sp_of(&trail->machine))) {
            known->kind = kind > known->kind ? kind : known->kind;
            known->count++;
            return;
        }
    }
    /* Calls that push their arguments could take all the room. */
    size_t room = kind == BKS_AT_CALL ? BKS_MAX_CANDIDATES / 2 : BKS_MAX_CANDIDATES;
    if (BKS_ITEM_COUNT(flow->candidates, bks_candidate) >= room)
        return;
    bks_candidate made = {kind, trail->row, 1, trail->machine};
    bks_machine_keep_frame(&made.machine);
    (void)BKS_APPEND(flow->candidates, made);
}

void bks_flow_note_jump_row(bks_flow *flow, uint32_t row, bool is_in_gap) {
    if (!bks_flow_is_jit(flow) || flow->needs_proof)
        return;
    if (!row || (flow->jump_row && flow->jump_row != row)) {
        flow->needs_proof = true;
        flow->must_restart |= is_in_gap;
    }
    flow->jump_row = row;
}

static bool same_cfa(const bks_row *a, const bks_row *b) {
    return bks_same_rule(a->cfa, b->cfa) && a->cfa_addend == b->cfa_addend;
}

static verdict on_joining(trial *t, const bks_cell *cell) {
    const bks_derivation *d = t->flow->derivation;
    uint32_t own = bks_flow_row_of(t->flow, &t->machine);
    t->last_row = own;
    if (!own || !cell->row)
        return own ? POSSIBLE : REFUTED;
    if (own == cell->row)
        return t->is_after_call ? LIKELY : PROVED;
    const bks_row *a = &bks_numbered_row(d, own)->row, *b = &bks_numbered_row(d, cell->row)->row;
    if (t->is_after_call || a->cfa.source != b->cfa.source)
        return POSSIBLE;
    return same_cfa(a, b) ? LIKELY : REFUTED;
}

static verdict on_indirect_jump(trial *t) {
    uint32_t own = bks_flow_row_of(t->flow, &t->machine);
    if (own && own != t->flow->entry_row && t->candidate->row == t->flow->jump_row)
        bks_flow_note_jump_row(t->flow, own, true);
    if (own && t->flow->needs_proof)
        return own == t->flow->entry_row && t->machine.reloaded ? PROVED : POSSIBLE;
    BKS_FOR_EACH (const bks_candidate, known, t->flow->candidates)
        if (known->row == own && known->kind != BKS_AT_CALL)
            return own == t->candidate->row ? LIKELY : PROVED;
    return own ? POSSIBLE : REFUTED;
}

static verdict on_jump(trial *t, uint64_t target) {
    t->address = target;
    if (bks_flow_part(t->flow, target))
        return UNDECIDED;
    const bks_derived_function *other = bks_derived_holding(t->flow->derivation, target);
    bool is_tail_call = bks_is_frameless(&t->machine) && (!other || other->start == target);
    if (is_tail_call && sp_of(&t->candidate->machine).offset)
        return PROVED;
    if (other)
        return UNDECIDED;
    return is_tail_call ? LIKELY : POSSIBLE;
}

/* No function links two frames, or has a use for what its caller left in a preserved register. */
static bool is_odd_move(const bks_machine *m, const bks_effect *e) {
    const bks_cpu *cpu = m->cpu;
    if (e->base == cpu->sp)
        return e->reg == cpu->fp && bks_machine_is_linked(m);
    return e->base != BKS_NO_SLOT && (cpu->preserved & BKS_BIT(e->base)) &&
           bks_same_value(bks_machine_get(m, e->base), bks_sum(e->base, 0));
}

static verdict on_call(trial *t) {
    const bks_candidate *candidate = t->candidate;
    t->has_called = true;
    t->is_doubted |= bks_is_misaligned(&t->machine) &&
                     !(candidate->kind == BKS_AT_CALL && bks_is_misaligned(&candidate->machine));
    const bks_machine *m = &t->machine;
    for (const bks_store *s = m->stores; s < m->stores + m->store_count; s++)
        if (s->value.base == m->cpu->return_slot)
            return UNDECIDED;
    return bks_flow_row_of(t->flow, m) ? UNDECIDED : DOUBTED;
}

static verdict try_instruction(trial *t, const bks_effect *e) {
    uint64_t target = bks_effect_target(e, t->address);
    t->is_doubted |= e->kind == BKS_EFFECT_SET && is_odd_move(&t->machine, e);
    bks_machine_step(&t->machine, e);
    t->address += e->length;
    t->is_after_call = bks_effect_is_call(e) || (t->is_after_call && bks_effect_is_padding(e));
    switch (e->kind) {
    case BKS_EFFECT_CALL:
    case BKS_EFFECT_INDIRECT_CALL:
        return on_call(t);
    case BKS_EFFECT_BRANCH: {
        const bks_cell *cell = bks_flow_cell(t->flow, target);
        bks_machine_branch(&t->machine, e, false);
        return cell && cell->length ? on_joining(t, cell) : UNDECIDED;
    }
    case BKS_EFFECT_JUMP:
        return on_jump(t, target);
    case BKS_EFFECT_INDIRECT_JUMP:
        return on_indirect_jump(t);
    case BKS_EFFECT_RETURN:
        if (bks_is_bad_return(&t->machine, e))
            return REFUTED;
        return bks_is_frameless(&t->machine) ? PROVED : POSSIBLE;
    case BKS_EFFECT_TRAP:
        return POSSIBLE;
    default:
        return UNDECIDED;
    }
}

static verdict follow(trial *t, const bks_derived_function *function) {
    bks_flow *flow = t->flow;
    /* Without a switch a compiler's gaps are landing pads, which seldom lead to a proof. */
    bool is_pad =
        !flow->has_indirect_jump && !bks_flow_is_jit(flow) && t->candidate->kind == BKS_AT_CALL;
    for (unsigned count = 0; count < (is_pad ? LONGEST_TRIAL_OF_PAD : LONGEST_TRIAL); count++) {
        const bks_cell *cell = bks_flow_cell(flow, t->address);
        bool is_at_end = t->address == function->start + function->code.size;
        if (is_at_end && t->is_after_call)
            return POSSIBLE;
        if (cell && cell->length)
            return on_joining(t, cell);
        bks_effect e;
        if (!bks_function_decode(flow->cpu, function, t->address, &e))
            return REFUTED;
        flow->budget--;
        verdict result = try_instruction(t, &e);
        if (result != UNDECIDED)
            return result;
        if (t->is_doubted && t->has_rival)
            return DOUBTED;
        if (e.kind == BKS_EFFECT_JUMP)
            function = bks_derived_holding(flow->derivation, t->address);
    }
    return POSSIBLE;
}

static verdict try_candidate(bks_flow *flow, const bks_part *part, uint64_t address,
                             const bks_candidate *candidate, bool has_rival) {
    const bks_derivation *d = flow->derivation;
    trial t = {flow, candidate, candidate->machine, address, 0, has_rival, false, false, false};
    verdict result = follow(&t, part->function);
    /* What speaks against a frame after a call may lie past one that never returns. */
    if (result == REFUTED)
        return t.has_called && !t.is_doubted ? DOUBTED : REFUTED;
    uint32_t last = t.last_row ? t.last_row : bks_flow_row_of(flow, &t.machine);
    if (last && (bks_numbered_row(d, last)->lost & ~bks_numbered_row(d, candidate->row)->lost))
        t.is_doubted = true;
    if (!t.is_doubted)
        return result;
    return result == PROVED ? POSSIBLE : DOUBTED;
}

/* Of the frames at calls, a landing pad has the one without pushed arguments. */
static bool is_likelier(const bks_candidate *a, const bks_candidate *b) {
    if (a->kind != b->kind)
        return a->kind > b->kind;
    if (a->kind == BKS_AT_CALL && sp_of(&a->machine).offset != sp_of(&b->machine).offset)
        return sp_of(&a->machine).offset > sp_of(&b->machine).offset;
    /* What is saved late serves the code that has something to clean up. */
    if (a->kind == BKS_AT_CALL && a->machine.store_count != b->machine.store_count)
        return a->machine.store_count > b->machine.store_count;
    return a->count > b->count;
}

/* The frame that fits the code at `address` best, if it fits well enough; or NULL. */
static const bks_candidate *choose(bks_flow *flow, const bks_part *part, uint64_t address,
                                   verdict least, bool may_be_data) {
    const bks_candidate *first = BKS_ITEMS(flow->candidates, bks_candidate);
    if (!flow->candidates.size)
        return NULL;
    BKS_FOR_EACH (const bks_candidate, candidate, flow->candidates)
        first = is_likelier(candidate, first) ? candidate : first;
    const bks_candidate *best = first;
    verdict best_verdict = try_candidate(flow, part, address, first, false);
    unsigned possible = best_verdict >= POSSIBLE;
    BKS_FOR_EACH (const bks_candidate, candidate, flow->candidates) {
        if (candidate == first || (best_verdict == PROVED && !is_likelier(candidate, best)))
            continue;
        verdict result = try_candidate(flow, part, address, candidate, best_verdict >= POSSIBLE);
        possible += result >= POSSIBLE;
        if (result > best_verdict || (result == best_verdict && is_likelier(candidate, best))) {
            best = candidate;
            best_verdict = result;
        }
    }
    if (may_be_data || flow->needs_proof)
        return best_verdict >= least && best_verdict >= LIKELY ? best : NULL;
    return best_verdict >= least || possible == 1 ? best : NULL;
}

/* Returns whether the code at `address` has been given a frame. */
static bool fill(bks_flow *flow, const bks_part *part, uint64_t address, verdict least,
                 bool may_be_data) {
    const bks_candidate *best = choose(flow, part, address, least, may_be_data);
    if (!best)
        return false;
    bks_trail trail = {.is_in_gap = true, .machine = best->machine};
    trail.row = bks_flow_row_of(flow, &trail.machine);
    bks_flow_from(flow, address, &trail);
    return true;
}

uint64_t bks_flow_skip_padding(bks_flow *flow, const bks_part *part, uint64_t address) {
    bks_effect e;
    while (bks_function_decode(flow->cpu, part->function, address, &e) &&
           bks_effect_is_padding(&e) &&
           !bks_part_cells(flow, part)[address - part->function->start].length)
        address += e.length;
    return address;
}

/* Nops belong to the code after them, unless they serve to align it. */
static uint64_t start_of_code(bks_flow *flow, const bks_part *part, uint64_t gap, uint64_t code) {
    bks_effect e;
    bool is_nop =
        bks_function_decode(flow->cpu, part->function, gap, &e) && e.kind == BKS_EFFECT_NOP;
    bool may_run =
        bks_flow_is_jit(flow) || code % PADDING_ALIGNMENT || gap == part->function->start;
    return is_nop && may_run ? gap : code;
}

/* The address after the next instruction that goes no further, or after what has not been run. */
static uint64_t skip_block(bks_flow *flow, const bks_part *part, uint64_t address) {
    const bks_derived_function *function = part->function;
    const bks_cell *cells = bks_part_cells(flow, part);
    uint64_t end = function->start + function->code.size;
    for (uint64_t at = address; at < end;) {
        bks_effect e;
        bool is_valid = bks_function_decode(flow->cpu, function, at, &e);
        for (uint64_t next = at + (is_valid ? e.length : 1U); at < next; at++)
            if (at > address && cells[at - function->start].length)
                return at;
        if (is_valid && (e.kind == BKS_EFFECT_JUMP || e.kind >= BKS_EFFECT_INDIRECT_JUMP))
            return at;
    }
    return end;
}

/* The size of the switch's table at `address`, or 0. Its entries lead into the function, as
 * addresses or as distances from the table. Some would run as code that happens to fit a frame. */
static size_t size_of_table(const bks_derived_function *function, uint64_t address) {
    size_t offset = address - function->start;
    size_t size = 0;
    uint64_t target;
    while (bks_span_copy(function->code, offset + size, &target, sizeof target) &&
           target - function->start < function->code.size)
        size += sizeof target;
    if (size)
        return size;
    int32_t distance;
    while (bks_span_copy(function->code, offset + size, &distance, sizeof distance) && distance &&
           offset + (uint64_t)distance < function->code.size)
        size += sizeof distance;
    return size;
}

typedef struct attempt {
    verdict least;
    bool tries_each_byte; /* as it takes to find code that follows data */
} attempt;

/* Returns whether gaps are left. */
static bool fill_part(bks_flow *flow, const bks_part *part, attempt how, int64_t reserve) {
    const bks_derived_function *function = part->function;
    uint64_t end = function->start + function->code.size;
    bool has_gaps = false;
    for (uint64_t at = function->start;
         at < end && flow->budget > reserve && !flow->must_restart;) {
        const bks_cell *cell = &bks_part_cells(flow, part)[at - function->start];
        if (cell->length) {
            at += cell->length;
            continue;
        }
        size_t table = cell->is_referenced ? size_of_table(function, at) : 0;
        if (table) {
            at += table;
            if (at < end) /* more data may follow */
                bks_part_cells(flow, part)[at - function->start].is_referenced = true;
            continue;
        }
        uint64_t code = bks_flow_skip_padding(flow, part, at);
        cell += code - at;
        if (code == end || cell->length || (cell->is_referenced && size_of_table(function, code))) {
            at = code;
        } else if (!(code % flow->cpu->code_unit) &&
                   fill(flow, part, start_of_code(flow, part, at, code), how.least,
                        cell->is_referenced || how.tries_each_byte)) {
            at = code + !bks_part_cells(flow, part)[code - function->start].length;
        } else {
            has_gaps = true;
            at = how.tries_each_byte ? code + 1 : skip_block(flow, part, code);
        }
    }
    return has_gaps;
}

void bks_flow_fill_gaps(bks_flow *flow) {
    static const attempt rounds[] = {
        {PROVED, false}, {LIKELY, false}, {POSSIBLE, false}, {DOUBTED, false}, {PROVED, true}};
    /* The search may run out of time without harm to what has been found. */
    int64_t reserve = flow->budget / 2;
    bool has_gaps = true;
    for (size_t i = 0; i < BKS_COUNT(rounds) && has_gaps; i++) {
        /* What is left may well be code, and the middle of an instruction could pass for more. */
        if (rounds[i].tries_each_byte && flow->needs_proof)
            break;
        has_gaps = false;
        for (size_t part = 0; part < flow->part_count; part++)
            has_gaps |= fill_part(flow, &flow->parts[part], rounds[i], reserve);
    }
}
