/* Analyses each function in turn, and chooses among the results for one that others jump into. */
#include "derive/flow.h"

enum { MAX_ROWS = 1 << 18, BUDGET_PER_BYTE = 32, LEAST_BUDGET = 1 << 16 };

void bks_derivation_init(bks_derivation *d, const bks_cpu *cpu, unsigned flags) {
    *d = (bks_derivation){.cpu = cpu, .flags = flags};
}

void bks_derivation_deinit(bks_derivation *d) {
    bks_writer_deinit(&d->functions);
    bks_writer_deinit(&d->stretches);
    bks_writer_deinit(&d->rows);
    bks_map_deinit(&d->row_numbers, NULL);
}

void bks_derivation_add(bks_derivation *d, uint64_t start, bks_span code) {
    size_t count = bks_derived_count(d);
    const bks_derived_function *last = count ? bks_derived_at(d, count - 1) : NULL;
    const bks_derived_function function = {.start = start, .code = code};
    if (code.size && code.size <= UINT32_MAX && code.size <= UINT64_MAX - start &&
        (!last || start >= last->start + last->code.size))
        (void)BKS_APPEND(d->functions, function);
}

bks_derived_function *bks_derived_holding(const bks_derivation *d, uint64_t address) {
    bks_derived_function *found = bks_last_at_or_below(&d->functions, sizeof *found, address);
    return found && address - found->start < found->code.size ? found : NULL;
}

static uint64_t mix(uint64_t hash, const bks_rule *rule) {
    uint64_t word;
    memcpy(&word, rule, sizeof word);
    return (hash ^ hash >> 29 ^ word) * BKS_HASH_FACTOR;
}

static uint64_t hash_of(const bks_row *row) {
    uint64_t hash = (row->ruled ^ (uint64_t)row->flags << 56) * BKS_HASH_FACTOR;
    hash = mix(hash + (uint64_t)row->cfa_addend, &row->cfa);
    for (uint64_t left = row->ruled; left; left &= left - 1)
        hash = mix(hash, &row->rules[bks_lowest_bit(left)]);
    return hash;
}

static bool same_rules(const bks_row *a, const bks_row *b) {
    bool is_same = a->ruled == b->ruled && a->flags == b->flags && a->cfa_addend == b->cfa_addend &&
                   bks_same_rule(a->cfa, b->cfa);
    for (uint64_t left = a->ruled; left && is_same; left &= left - 1)
        is_same = bks_same_rule(a->rules[bks_lowest_bit(left)], b->rules[bks_lowest_bit(left)]);
    return is_same;
}

uint32_t bks_flow_row_of(bks_flow *flow, const bks_machine *m) {
    bks_derivation *d = flow->derivation;
    bks_known_row made;
    if (!bks_row_since_entry(m, d->flags & BKS_DERIVE_PREFER_FRAME_POINTER, &made.row))
        return 0;
    uint64_t hash = hash_of(&made.row);
    uint32_t number = (uint32_t)bks_address(bks_map_get(&d->row_numbers, hash));
    if (number)
        return same_rules(&bks_numbered_row(d, number)->row, &made.row) ? number : 0;
    number = (uint32_t)BKS_ITEM_COUNT(d->rows, bks_known_row) + 1;
    if (number > MAX_ROWS)
        return 0;
    made.watched = bks_row_watched(d->cpu, &made.row);
    made.lost = bks_row_lost(&made.row);
    if (BKS_APPEND(d->rows, made) && bks_map_put(&d->row_numbers, hash, bks_pointer(number)))
        return number;
    flow->has_failed = true;
    return 0;
}

static void add_stretch(bks_derivation *d, bks_derived_function *result, uint32_t offset,
                        uint32_t row) {
    const bks_stretch stretch = {offset, row};
    size_t count = BKS_ITEM_COUNT(d->stretches, bks_stretch);
    if ((!result->stretch_count || BKS_ITEMS(d->stretches, bks_stretch)[count - 1].row != row) &&
        BKS_APPEND(d->stretches, stretch))
        result->stretch_count++;
}

static void add_unknown(bks_derivation *d, bks_derived_function *result, uint32_t offset,
                        uint32_t size, const char *problem) {
    add_stretch(d, result, offset, 0);
    result->unknown_bytes += size;
    if (problem && !result->problem) {
        result->problem = problem;
        result->problem_offset = offset;
    }
}

/* Returns the offset after it. Padding goes with the row before. */
static uint32_t collect_gap(bks_flow *flow, const bks_part *part, uint32_t offset,
                            bks_derived_function *result) {
    const bks_cell *cells = bks_part_cells(flow, part);
    uint32_t code =
        (uint32_t)(bks_flow_skip_padding(flow, part, result->start + offset) - result->start);
    uint32_t end = code;
    bool is_data = !flow->has_indirect_jump;
    for (; end < result->code.size && !cells[end].length; end++)
        is_data |= cells[end].is_referenced && !result->unknown_bytes && !flow->needs_proof;
    if (!result->stretch_count || (flow->derivation->flags & BKS_DERIVE_ONLY_CHAINS))
        code = offset;
    if (code == end)
        return end;
    const char *problem = is_data ? NULL : "no frame fits the code that a jump may lead to";
    if (code < result->code.size && cells[code].block)
        problem = "it holds an unknown instruction";
    add_unknown(flow->derivation, result, code, end - code, problem);
    return end;
}

static void collect(bks_flow *flow, const bks_part *part, bks_derived_function *result) {
    const bks_cell *cells = bks_part_cells(flow, part);
    for (uint32_t at = 0; at < result->code.size;) {
        if (!cells[at].length) {
            at = collect_gap(flow, part, at, result);
            continue;
        }
        if (cells[at].row)
            add_stretch(flow->derivation, result, at, cells[at].row);
        else
            add_unknown(flow->derivation, result, at, cells[at].length,
                        "the stack pointer or the return address cannot be followed");
        at += cells[at].length;
    }
}

/* A part may begin without a frame and return, yet know less of itself than its function does. */
static bool is_better(const bks_derived_function *a, const bks_derived_function *b) {
    unsigned both = 1U << a->basis | 1U << b->basis;
    if (a->basis == b->basis)
        return a->unknown_bytes < b->unknown_bytes;
    if (both != (1U << BKS_JUMPED_INTO | 1U << BKS_RETURNS))
        return a->basis > b->basis;
    if (a->unknown_bytes == b->unknown_bytes)
        return a->basis == BKS_JUMPED_INTO;
    return a->unknown_bytes < b->unknown_bytes;
}

/* `part` is NULL if the whole function has a problem. */
static void keep_if_better(bks_flow *flow, bks_derived_function *function, const bks_part *part,
                           uint8_t basis) {
    bks_derivation *d = flow->derivation;
    size_t earlier_size = d->stretches.size;
    bks_derived_function result = {.start = function->start,
                                   .code = function->code,
                                   .first_stretch = (uint32_t)(earlier_size / sizeof(bks_stretch)),
                                   .basis = basis};
    if (part)
        collect(flow, part, &result);
    else
        add_unknown(d, &result, 0, (uint32_t)result.code.size, flow->problem);
    if (is_better(&result, function))
        *function = result;
    else
        d->stretches.size = earlier_size;
}

static uint8_t basis_of(const bks_part *part) {
    if (part->returns_badly)
        return BKS_UNPROVED;
    return part->is_start_reached ? BKS_JUMPED_TO : BKS_JUMPED_INTO;
}

static void analyse(bks_flow *flow, bks_derived_function *function) {
    bks_flow_run(flow, function);
    if (flow->problem || flow->has_failed) {
        keep_if_better(flow, function, NULL, BKS_UNPROVED);
        return;
    }
    keep_if_better(flow, function, flow->parts, flow->returns ? BKS_RETURNS : BKS_UNPROVED);
    for (const bks_part *part = flow->parts + 1; part < flow->parts + flow->part_count; part++)
        keep_if_better(flow, part->function, part, basis_of(part));
}

bool bks_derivation_run(bks_derivation *d) {
    bks_flow flow = {.derivation = d, .cpu = d->cpu, .has_failed = d->functions.failed};
    bks_machine entry;
    bks_machine_init_at_entry(&entry, d->cpu);
    flow.entry_row = bks_flow_row_of(&flow, &entry);
    /* A small function may need more than its share, for the parts that it jumps to. */
    int64_t spare = LEAST_BUDGET;
    /* Linkers put cold parts first, and this spares most of them an analysis of their own. */
    for (size_t i = bks_derived_count(d); i-- > 0 && !flow.has_failed;) {
        bks_derived_function *function = bks_derived_at(d, i);
        flow.budget = spare + BUDGET_PER_BYTE * (int64_t)function->code.size;
        if (function->basis != BKS_JUMPED_TO)
            analyse(&flow, function);
        spare = flow.budget > 0 ? (int64_t)bks_min((uint64_t)flow.budget, 16 * LEAST_BUDGET) : 0;
    }
    bks_flow_deinit(&flow);
    return !flow.has_failed && !d->stretches.failed;
}

static const bks_stretch *stretches_of(const bks_derivation *d,
                                       const bks_derived_function *function) {
    return BKS_ITEMS(d->stretches, bks_stretch) + function->first_stretch;
}

bool bks_derived_row(const bks_derivation *d, const bks_derived_function *function, size_t index,
                     bks_row *row) {
    const bks_stretch *stretch = stretches_of(d, function) + index;
    if (stretch->row)
        *row = bks_numbered_row(d, stretch->row)->row;
    bool is_last = index + 1 == function->stretch_count;
    row->start = function->start + stretch->offset;
    row->end = function->start + (is_last ? function->code.size : stretch[1].offset);
    return stretch->row != 0;
}

size_t bks_derived_stretch_at(const bks_derivation *d, const bks_derived_function *function,
                              uint64_t address) {
    return bks_count_up_to(stretches_of(d, function), function->stretch_count, sizeof(bks_stretch),
                           sizeof(uint32_t), address - function->start) -
           1;
}
