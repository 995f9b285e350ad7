/* From a function's entry to a PC. */
#include "derive/search.h"

enum { DOUBT_OF_ARGUMENTS = 64 };

typedef struct ending {
    size_t node;
    uint64_t address;
} ending;

/* The PC, and the nearest places to it that the search has come to. */
typedef struct endings {
    ending goal, jump, call;
} endings;

static bool is_goal(const bks_code_place *place, uint64_t address, const bks_effect *e) {
    return address + (place->is_return_address ? e->length : 0U) == place->pc;
}

/* Code mostly runs to higher addresses, so what lies past the PC counts as further away. */
static uint64_t distance_to(uint64_t pc, uint64_t address) {
    enum { PAST_THE_PC = 4096 };
    return address <= pc ? pc - address : address - pc + PAST_THE_PC;
}

/* The nearest of the nodes with the fewest doubts, or `count` if all are done. */
static size_t take_nearest(bks_search *s) {
    size_t best = s->count;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < s->count; i++) {
        uint64_t cost = (uint64_t)s->nodes[i].doubts << 32 |
                        bks_min(distance_to(s->place->pc, bks_node_address(s, i)), UINT32_MAX);
        if (!s->nodes[i].is_done && cost < least) {
            best = i;
            least = cost;
        }
    }
    if (best < s->count)
        s->nodes[best].is_done = true;
    return best;
}

/* What a run knows of the SP. A compiler pops a call's arguments before its next branch, so a call
 * whose arguments stay has not returned. */
typedef struct arguments {
    bool is_framed; /* the prologue is over */
    bool is_lowered, are_passed;
} arguments;

static void follow_arguments(const bks_cpu *cpu, arguments *a, const bks_effect *e) {
    if (bks_effect_may_raise_sp(e, cpu->sp)) {
        a->is_lowered = a->are_passed = false;
        a->is_framed &= e->kind != BKS_EFFECT_LOAD || !(cpu->preserved & BKS_BIT(e->reg % 64));
    } else if (e->moved == cpu->sp || (e->kind == BKS_EFFECT_SET && e->reg == cpu->sp)) {
        a->is_lowered = true;
    } else if (bks_effect_is_call(e) && a->is_framed) {
        a->are_passed |= a->is_lowered;
    } else if (e->kind == BKS_EFFECT_BRANCH || e->kind == BKS_EFFECT_JUMP) {
        a->is_framed |= a->is_lowered;
        a->is_lowered = false;
    }
}

static void keep_nearer(uint64_t pc, ending *end, ending other) {
    if (!end->address || distance_to(pc, other.address) < distance_to(pc, end->address))
        *end = other;
}

static void add(bks_search *s, uint64_t address, size_t parent, unsigned doubts, bool needed,
                const arguments *a) {
    uint32_t count = s->count;
    bks_search_add(s, address, parent, doubts, needed);
    if (s->count > count)
        s->nodes[count].is_framed = a->is_framed;
}

/* Returns whether it came to the PC. */
static bool run(bks_search *s, size_t node, endings *ends) {
    const bks_code_place *place = s->place;
    unsigned doubts = s->nodes[node].doubts;
    arguments a = {.is_framed = s->nodes[node].is_framed};
    bool is_after_call = false;
    bks_effect e;
    for (uint64_t at = bks_node_address(s, node);; at += e.length) {
        /* What lies at the PC itself may be no instruction. */
        bool is_there = !place->is_return_address && at == place->pc;
        if (!is_there && !bks_search_decode(s, at, true, &e))
            return false;
        if (is_there || is_goal(place, at, &e)) {
            ends->goal = (ending){node, at};
            return true;
        }
        bool branches = e.kind == BKS_EFFECT_BRANCH || e.kind == BKS_EFFECT_JUMP;
        if ((is_after_call && bks_effect_is_padding(&e)) || (branches && a.are_passed)) {
            add(s, at, node, doubts + (a.are_passed ? DOUBT_OF_ARGUMENTS : 1), true, &a);
            return false;
        }
        follow_arguments(place->cpu, &a, &e);
        is_after_call = bks_effect_is_call(&e) || e.kind == BKS_EFFECT_BREAKPOINT;
        if (branches)
            add(s, bks_effect_target(&e, at), node, doubts, e.kind == BKS_EFFECT_JUMP, &a);
        if (e.kind == BKS_EFFECT_INDIRECT_JUMP)
            keep_nearer(place->pc, &ends->jump, (ending){node, at});
        if (bks_effect_is_call(&e) && !doubts && !a.are_passed)
            keep_nearer(place->pc, &ends->call, (ending){node, at});
        if (e.kind == BKS_EFFECT_JUMP || e.kind == BKS_EFFECT_INDIRECT_JUMP ||
            e.kind == BKS_EFFECT_RETURN || e.kind == BKS_EFFECT_TRAP)
            return false;
    }
}

BKS_NOINLINE static bool replay(bks_search *s, ending end, bks_row *row, unsigned *calls) {
    const bks_code_place *place = s->place;
    bks_machine m;
    bks_passage passage = {0};
    bks_machine_init_at_entry(&m, place->cpu);
    bks_search_renew(s);
    if (!bks_search_replay(s, end.node, end.address, &m, &passage))
        return false;
    if (place->is_return_address) {
        const bks_effect call = bks_effect_of(BKS_EFFECT_CALL, BKS_NO_SLOT, BKS_NO_SLOT, 0);
        bks_machine_step(&m, &call);
    }
    *calls = passage.calls;
    bool has_row = bks_row_since_entry(&m, true, row);
    row->start = place->pc;
    row->end = place->pc + 1;
    return has_row;
}

bks_path bks_derive_from_entry(const bks_code_place *place, uint64_t entry, bks_row *row) {
    bks_search s;
    bks_node nodes[BKS_SEARCH_NODES];
    bks_search_init(&s, place, entry, nodes, BKS_SEARCH_NODES);
    endings ends = {{0, 0}, {0, 0}, {0, 0}};
    bool is_reached = false;
    for (size_t node = take_nearest(&s); node < s.count; node = take_nearest(&s)) {
        is_reached = run(&s, node, &ends);
        if (is_reached || (place->needs_indirect_jump && ends.jump.address))
            break;
    }
    /* A switch is the likelier way there. */
    if (is_reached && s.nodes[ends.goal.node].doubts >= DOUBT_OF_ARGUMENTS)
        is_reached = !bks_may_share_function(ends.jump.address, place->pc);
    ending end = is_reached ? ends.goal : ends.jump;
    if (!is_reached && s.is_partial && bks_may_share_function(ends.call.address, place->pc) &&
        !bks_may_share_function(end.address, place->pc))
        end = ends.call;
    if (!is_reached && !end.address)
        return s.is_partial ? BKS_PATH_NONE : BKS_PATH_CLOSED;
    unsigned calls;
    if (!replay(&s, end, row, &calls))
        return BKS_PATH_NONE;
    if (is_reached)
        return calls ? BKS_PATH_PAST_CALLS : BKS_PATH_SURE;
    row->start = end.address;
    row->end = end.address + 1;
    return BKS_PATH_TO_JUMP;
}

bool bks_derive_is_start(const bks_code_place *place, uint64_t entry) {
    enum { LONGEST_START = 128 };
    if (place->pc - entry > LONGEST_START)
        return false;
    bks_search s;
    bks_node only;
    bks_search_init(&s, place, entry, &only, 1);
    bool is_cleared = false, is_reached = false, has_called = false;
    bks_effect e;
    for (uint64_t at = entry; at - entry <= LONGEST_START && bks_search_decode(&s, at, false, &e);
         at += e.length) {
        is_cleared |= e.kind == BKS_EFFECT_SET && e.reg == place->cpu->fp &&
                      e.base == BKS_NO_SLOT && !e.offset;
        bool is_there = is_goal(place, at, &e);
        if (is_there && is_cleared && !has_called)
            return true;
        is_reached |= is_there;
        has_called |= bks_effect_is_call(&e);
        if (e.kind >= BKS_EFFECT_CALL && !bks_effect_is_call(&e))
            return e.kind == BKS_EFFECT_INDIRECT_JUMP && is_reached && is_cleared;
    }
    return false;
}
