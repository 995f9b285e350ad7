#include "arch/x86_64_epilogue.h"

#include "arch/x86_64_decode.h"

enum { MAX_STEPS = 4096, MAX_PENDING = 32, MAX_TARGETS = 256, LARGEST_FRAME = 1 << 24 };
enum { SP = BKS_X86_RSP, FP = BKS_X86_RBP, WORD = 8, CALL_ALIGNMENT = 16, PAGE = 4096 };

static const uint8_t preserved[] = {BKS_X86_RBX, BKS_X86_RBP, BKS_X86_R12,
                                    BKS_X86_R13, BKS_X86_R14, BKS_X86_R15};

/* A function hands back the preserved registers as it got them. So whatever it last loads into one
 * from the stack is the caller's value, and one that it never loads is unchanged. */
typedef struct origin {
    uint64_t loaded_from;         /* or 0 */
    uint64_t stored_at, shadowed; /* a save that is yet to run, and `loaded_from` at that point */
} origin;

typedef struct path {
    uint64_t pc, sp, fp; /* the last two are 0 while unknown */
    uint64_t floor;      /* the return address lies above every push and call on the way */
    unsigned calls;
    origin origins[BKS_COUNT(preserved)];
} path;

typedef struct search {
    const bks_memory *memory;
    path pending[MAX_PENDING];
    uint64_t targets[MAX_TARGETS];
    size_t pending_count, target_count, steps;
} search;

typedef enum outcome { GOES_ON, ENDS, RETURNS } outcome;

static origin *origin_of(path *p, unsigned slot) {
    for (size_t i = 0; i < BKS_COUNT(preserved); i++)
        if (preserved[i] == slot)
            return &p->origins[i];
    return NULL;
}

static void store(path *p, unsigned slot, uint64_t address) {
    origin *o = origin_of(p, slot);
    if (o && o->stored_at < p->sp)
        *o = (origin){o->loaded_from, address, o->loaded_from};
}

static void load(path *p, unsigned slot, uint64_t address) {
    origin *o = origin_of(p, slot);
    if (o && address)
        o->loaded_from = address == o->stored_at ? o->shadowed : address;
}

static uint64_t plus(uint64_t value, int64_t distance) {
    return value ? value + (uint64_t)distance : 0;
}

static void push(path *p, unsigned slot) {
    store(p, slot, plus(p->sp, -WORD));
    p->sp = plus(p->sp, -WORD);
    p->floor = bks_max(p->floor, p->sp);
}

static void pop(path *p, unsigned slot) {
    load(p, slot, p->sp);
    p->sp = slot == SP ? 0 : plus(p->sp, WORD);
    if (slot == FP)
        p->fp = 0;
}

static uint64_t value_of(const path *p, unsigned slot) {
    return slot == SP ? p->sp : slot == FP ? p->fp : 0;
}

static void assign(path *p, unsigned slot, uint64_t value) {
    if (slot == SP)
        p->sp = value;
    else if (slot == FP)
        p->fp = value;
}

/* Each place is queued once, which ends loops. */
static void queue(search *s, const path *p, uint64_t pc) {
    for (size_t i = 0; i < s->target_count; i++)
        if (s->targets[i] == pc)
            return;
    if (s->pending_count == MAX_PENDING || s->target_count == MAX_TARGETS)
        return;
    s->targets[s->target_count++] = pc;
    s->pending[s->pending_count] = *p;
    s->pending[s->pending_count++].pc = pc;
}

static outcome call(search *s, path *p) {
    p->calls++;
    p->floor = bks_max(p->floor, p->sp);
    queue(s, p, p->pc);
    return ENDS;
}

static outcome apply(search *s, path *p, const bks_effect *e) {
    uint64_t operand = plus(value_of(p, e->other), e->offset);
    switch (e->kind) {
    case BKS_EFFECT_RETURN:
        return RETURNS;
    case BKS_EFFECT_CALL:
    case BKS_EFFECT_INDIRECT_CALL:
        return call(s, p);
    case BKS_EFFECT_JUMP:
    case BKS_EFFECT_BRANCH:
        queue(s, p, p->pc + (uint64_t)e->offset);
        return e->kind == BKS_EFFECT_JUMP ? ENDS : GOES_ON;
    case BKS_EFFECT_INDIRECT_JUMP: /* it may be a tail call or a switch, so it tells nothing */
    case BKS_EFFECT_TRAP:
        return ENDS;
    case BKS_EFFECT_LEAVE:
        p->sp = p->fp;
        pop(p, FP);
        break;
    case BKS_EFFECT_PUSH:
        push(p, e->reg);
        break;
    case BKS_EFFECT_POP:
        pop(p, e->reg);
        break;
    case BKS_EFFECT_SET:
        assign(p, e->reg, operand);
        break;
    case BKS_EFFECT_OVERWRITE:
        assign(p, e->reg, 0);
        assign(p, e->other, 0);
        break;
    case BKS_EFFECT_STORE:
        if (e->other == SP)
            store(p, e->reg, operand);
        break;
    case BKS_EFFECT_LOAD:
        load(p, e->reg, e->other == SP || operand >= p->sp ? operand : 0);
        assign(p, e->reg, 0);
        break;
    default:
        break;
    }
    return GOES_ON;
}

static outcome step(search *s, path *p) {
    uint8_t code[BKS_X86_LONGEST_INSTRUCTION];
    size_t size = sizeof code;
    bks_status status = bks_memory_read(s->memory, p->pc, code, size);
    if (status != BKS_OK) {
        size = bks_min(size, PAGE - p->pc % PAGE);
        status = bks_memory_read(s->memory, p->pc, code, size);
    }
    bks_effect effect;
    if (status != BKS_OK || s->steps++ >= MAX_STEPS ||
        !bks_x86_classify((bks_span){code, size}, &effect))
        return ENDS;
    p->pc += effect.length;
    return apply(s, p, &effect);
}

/* Any call may be one that never returns, so the path with the fewest goes first. */
static path take_safest(search *s) {
    size_t best = s->pending_count - 1;
    for (size_t i = best; i-- > 0;)
        if (s->pending[i].calls < s->pending[best].calls)
            best = i;
    path found = s->pending[best];
    s->pending[best] = s->pending[--s->pending_count];
    return found;
}

/* Past a call that never returns lies the next function, whose return is at the SP of that call. */
static bool is_plausible(const path *p, const bks_code_place *place) {
    return p->sp > p->floor && p->sp - place->sp < LARGEST_FRAME &&
           (!p->calls || p->sp % CALL_ALIGNMENT == WORD);
}

static void describe(const path *p, const bks_code_place *place, bks_frame_layout *layout) {
    layout->base = BKS_X86_RSP;
    layout->guessed = true;
    layout->saved = BKS_BIT(BKS_X86_RIP);
    layout->offsets[BKS_X86_RIP] = (int32_t)(p->sp - place->sp);
    layout->sp_offset = layout->offsets[BKS_X86_RIP] + WORD;
    for (size_t i = 0; i < BKS_COUNT(preserved); i++) {
        uint64_t address = p->origins[i].loaded_from;
        if (!address) {
            layout->kept |= BKS_BIT(preserved[i]);
        } else if (address >= place->sp && address < p->sp) {
            layout->saved |= BKS_BIT(preserved[i]);
            layout->offsets[preserved[i]] = (int32_t)(address - place->sp);
        }
    }
}

bool bks_x86_follow_to_return(const bks_memory *memory, const bks_code_place *place,
                              bks_frame_layout *layout) {
    search s;
    s.memory = memory;
    s.pending_count = s.target_count = s.steps = 0;
    path first = {.pc = place->pc, .sp = place->sp, .fp = place->fp};
    if (place->is_return_address)
        (void)call(&s, &first);
    else
        queue(&s, &first, first.pc);
    while (s.pending_count) {
        path p = take_safest(&s);
        outcome result;
        do
            result = step(&s, &p);
        while (result == GOES_ON);
        if (result == RETURNS && is_plausible(&p, place)) {
            describe(&p, place, layout);
            return true;
        }
    }
    return false;
}
