/* From a PC to its function's return. A function hands back the preserved registers as it got them,
 * so whatever it last loads into one is the caller's, and one that it leaves alone is unchanged. */
#include "derive/search.h"

enum { LONGEST_PROBE_LOOP = 32 };
enum { MAX_TRIES = 24, NODES_OF_EDGE = 24, WORD = 8, LARGEST_FRAME = 1 << 28 };
/* Compilers pad after calls that never return, and seldom after others. */
enum { DOUBT_OF_PADDING = 16 };

typedef struct forward {
    bks_search search;
    bool keeps_chain;
    unsigned tries_left;
    bks_path best;
    bool is_link; /* the best path ends at one, and no return has been seen yet */
    bks_row *row;
} forward;

/* Past a call that never returns lies the next function, whose return address seems to be at the SP
 * of that call. */
static bool is_above_calls(bks_value destination, const bks_passage *passage,
                           const bks_machine *m) {
    const bks_cpu *cpu = m->cpu;
    if (!passage->calls)
        return true;
    if (destination.kind != BKS_VALUE_LOADED)
        return (cpu->preserved & BKS_BIT(destination.base)) != 0;
    bks_value floor = passage->floor, sp = bks_machine_get(m, cpu->sp);
    /* A helper that has popped its return address may keep it there, and pushes it again. */
    bool is_pushed = sp.kind && sp.base == floor.base && sp.offset < floor.offset;
    return !floor.kind || destination.base != floor.base ||
           destination.offset >= floor.offset + (is_pushed ? 0 : cpu->call_push);
}

/* As if the function returned at once from the record that it has just linked. */
static bks_path unlink_record(const forward *f, bks_machine *m, bks_value *destination) {
    const bks_cpu *cpu = m->cpu;
    bks_value record = bks_machine_get(m, cpu->fp);
    if (record.kind != BKS_VALUE_SUM)
        return BKS_PATH_NONE;
    bool saw_push = bks_machine_is_linked(m);
    *destination = bks_machine_load(m, bks_sum(record.base, record.offset + WORD));
    m->values[cpu->fp] = bks_machine_load(m, record);
    record.offset += BKS_FRAME_RECORD_SIZE;
    m->values[cpu->sp] = record.base == cpu->sp && record.offset < 0 ? bks_sum(cpu->sp, 0) : record;
    /* Without a promise, the register may only be pointing at a local. */
    bool is_sure = f->keeps_chain || (saw_push && cpu->record_ends_frame);
    return is_sure ? BKS_PATH_SURE : BKS_PATH_TO_JUMP;
}

static bks_value return_address(const bks_machine *m) {
    const bks_cpu *cpu = m->cpu;
    return cpu->call_push ? bks_machine_load(m, bks_machine_get(m, cpu->sp))
                          : bks_machine_get(m, cpu->return_slot);
}

static bool has_reloaded_register(const bks_machine *m) {
    return m->popped.kind == BKS_VALUE_LOADED &&
           (bks_same_value(bks_machine_get(m, m->cpu->fp), m->popped) ||
            bks_machine_get(m, m->cpu->sp).offset > 0);
}

/* Where the caller goes on if `e` leaves the function, and how sure it is that it does. */
static bks_path leave(const forward *f, bks_machine *m, const bks_effect *e, bks_value *destination,
                      int32_t *dropped) {
    const bks_cpu *cpu = m->cpu;
    *dropped = 0;
    if (e->kind == BKS_EFFECT_SET) {
        bks_machine_step(m, e);
        return unlink_record(f, m, destination);
    }
    *destination = bks_machine_destination(m, e);
    if (e->kind == BKS_EFFECT_RETURN) {
        *dropped = cpu->call_push;
        return BKS_PATH_SURE;
    }
    /* It may have popped its return address, or a place to go on at. */
    if (destination->kind && bks_same_value(*destination, m->popped))
        return BKS_PATH_PAST_CALLS;
    *destination = return_address(m);
    *dropped = cpu->call_push;
    if (!has_reloaded_register(m))
        return BKS_PATH_TO_JUMP;
    return f->keeps_chain ? BKS_PATH_SURE : BKS_PATH_PAST_CALLS;
}

BKS_NOINLINE static void try_end(forward *f, size_t node, uint64_t address, const bks_effect *e) {
    const bks_code_place *place = f->search.place;
    bks_machine m;
    bks_passage passage = {0};
    bks_machine_init_anywhere(&m, place->cpu);
    m.has_fp_distance = place->has_fp_distance;
    m.fp_slot = place->fp_slot;
    m.fp_distance = place->fp_distance;
    if (place->is_return_address) {
        const bks_effect call = bks_effect_of(BKS_EFFECT_CALL, BKS_NO_SLOT, BKS_NO_SLOT, 0);
        bks_machine_step(&m, &call);
        passage = (bks_passage){1, bks_sum(place->cpu->sp, 0)};
    }
    f->tries_left--;
    if (!bks_search_replay(&f->search, node, address, &m, &passage))
        return;
    bks_value destination;
    int32_t dropped;
    bks_path found = leave(f, &m, e, &destination, &dropped);
    if (found == BKS_PATH_SURE && passage.calls)
        found = BKS_PATH_PAST_CALLS;
    bks_row row;
    bool may_correct_link = f->is_link && e->kind == BKS_EFFECT_RETURN;
    if ((found <= f->best && !may_correct_link) || !is_above_calls(destination, &passage, &m) ||
        !bks_row_until_return(&m, destination, dropped, &row))
        return;
    if (bks_row_counts_from(&row, place->cpu->sp) &&
        (row.cfa.offset < 0 || row.cfa.offset > LARGEST_FRAME))
        return;
    f->is_link = e->kind == BKS_EFFECT_SET && found == BKS_PATH_SURE && !f->keeps_chain;
    /* gcc realigns a frame first, and then links a record with a copy of the return address. */
    if (may_correct_link && (row.cfa.source == place->cpu->sp || row.cfa.source == place->cpu->fp))
        return;
    f->best = found;
    *f->row = row;
}

static bool may_link(const bks_cpu *cpu, const bks_effect *e) {
    return e->kind == BKS_EFFECT_SET && e->reg == cpu->fp && e->base == cpu->sp &&
           (!e->offset || !cpu->record_ends_frame);
}

static bool is_found(const forward *f) {
    return (f->best >= BKS_PATH_PAST_CALLS && !f->is_link) || !f->tries_left;
}

static void run(forward *f, size_t node) {
    bks_search *s = &f->search;
    unsigned doubts = s->nodes[node].doubts;
    bks_effect e;
    for (uint64_t at = bks_node_address(s, node);
         !is_found(f) && bks_search_decode(s, at, false, &e); at += e.length) {
        bool is_call = bks_effect_is_call(&e) && e.reg == BKS_NO_SLOT;
        if (e.kind == BKS_EFFECT_RETURN || e.kind == BKS_EFFECT_INDIRECT_JUMP ||
            (!doubts && may_link(s->place->cpu, &e)))
            try_end(f, node, at, &e);
        /* The comparison that ends a loop may be what tells the SP, so it must be seen. */
        if (!node && at == s->origin && e.kind == BKS_EFFECT_BRANCH && e.offset < -e.length &&
            e.condition == BKS_IF_UNEQUAL && e.offset >= -LONGEST_PROBE_LOOP)
            e.kind = BKS_EFFECT_JUMP;
        if (e.kind == BKS_EFFECT_BRANCH || e.kind == BKS_EFFECT_JUMP)
            bks_search_add(s, bks_effect_target(&e, at), node, doubts, e.kind == BKS_EFFECT_JUMP);
        if ((is_call || e.kind == BKS_EFFECT_BREAKPOINT) && !f->keeps_chain) {
            bks_effect next;
            bool is_padded =
                bks_search_decode(s, at + e.length, false, &next) && bks_effect_is_padding(&next);
            bks_search_add(s, at + e.length, node, doubts + (is_padded ? DOUBT_OF_PADDING : 1),
                           true);
        }
        if (is_call || e.kind == BKS_EFFECT_JUMP || e.kind >= BKS_EFFECT_INDIRECT_JUMP)
            return;
    }
}

/* The node with the fewest doubts, and of those the newest; or `count` if all are done. */
static size_t take_safest(bks_search *s) {
    size_t best = s->count;
    for (size_t i = 0; i < s->count; i++)
        if (!s->nodes[i].is_done &&
            (best == s->count || s->nodes[i].doubts <= s->nodes[best].doubts))
            best = i;
    if (best < s->count)
        s->nodes[best].is_done = true;
    return best;
}

static bks_path search_forward(const bks_code_place *place, bool keeps_chain, bks_node *nodes,
                               uint32_t capacity, bks_row *row) {
    forward f;
    bks_search_init(&f.search, place, place->pc, nodes, capacity);
    f.search.nodes[0].doubts = place->is_return_address;
    f.keeps_chain = keeps_chain;
    f.tries_left = MAX_TRIES;
    f.best = BKS_PATH_NONE;
    f.is_link = false;
    f.row = row;
    for (size_t node = take_safest(&f.search); node < f.search.count && !is_found(&f);
         node = take_safest(&f.search))
        run(&f, node);
    row->start = place->pc;
    row->end = place->pc + 1;
    return f.best;
}

bks_path bks_derive_forward(const bks_code_place *place, bks_row *row) {
    bks_node nodes[BKS_SEARCH_NODES];
    return search_forward(place, false, nodes, BKS_COUNT(nodes), row);
}

bool bks_derive_frame_edge(const bks_code_place *place, bks_row *row) {
    bks_node nodes[NODES_OF_EDGE];
    return search_forward(place, true, nodes, BKS_COUNT(nodes), row) == BKS_PATH_SURE;
}
