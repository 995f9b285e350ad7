#include "arch/x86_64_epilogue.h"

#include "arch/cpu.h"
#include "arch/x86_64_decode.h"

enum { MAX_STEPS = 4096, MAX_PENDING = 32, MAX_TARGETS = 256, LARGEST_FRAME = 1 << 24 };
enum { SP = 4, FP = 5, WORD = 8, CALL_ALIGNMENT = 16, PAGE = 4096 };

enum {
    OP_LAST_ARITHMETIC = 0x3f,
    OP_PUSH = 0x50,
    OP_POP = 0x58,
    OP_PUSH_LONG = 0x68,
    OP_PUSH_BYTE = 0x6a,
    OP_BRANCH_SHORT = 0x70,
    OP_GROUP_1_LONG = 0x81,
    OP_GROUP_1_BYTE = 0x83,
    OP_EXCHANGE = 0x87,
    OP_STORE = 0x89,
    OP_LOAD = 0x8b,
    OP_LEA = 0x8d,
    OP_POP_MEMORY = 0x8f,
    OP_PUSH_FLAGS = 0x9c,
    OP_POP_FLAGS = 0x9d,
    OP_RETURN_AND_DROP = 0xc2,
    OP_RETURN = 0xc3,
    OP_LEAVE = 0xc9,
    OP_BREAKPOINT = 0xcc,
    OP_CALL = 0xe8,
    OP_JUMP_LONG = 0xe9,
    OP_JUMP_SHORT = 0xeb,
    OP_HALT = 0xf4,
    OP_GROUP_5 = 0xff,
    OP_UNDEFINED = BKS_X86_MAP_0F | 0x0b,
    OP_BRANCH_LONG = BKS_X86_MAP_0F | 0x80
};
enum { GROUP_1_ADD = 0, GROUP_1_SUBTRACT = 5, GROUP_1_COMPARE = 7 };
enum { GROUP_5_CALL = 2, GROUP_5_JUMP = 4, GROUP_5_PUSH = 6 };

static const struct {
    uint8_t encoding, number;
} preserved[] = {{3, BKS_X86_RBX},  {FP, BKS_X86_RBP}, {12, BKS_X86_R12},
                 {13, BKS_X86_R13}, {14, BKS_X86_R14}, {15, BKS_X86_R15}};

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

static origin *origin_of(path *p, unsigned encoding) {
    for (size_t i = 0; i < BKS_COUNT(preserved); i++)
        if (preserved[i].encoding == encoding)
            return &p->origins[i];
    return NULL;
}

static void store(path *p, unsigned encoding, uint64_t address) {
    origin *o = origin_of(p, encoding);
    if (o && o->stored_at < p->sp)
        *o = (origin){o->loaded_from, address, o->loaded_from};
}

static void load(path *p, unsigned encoding, uint64_t address) {
    origin *o = origin_of(p, encoding);
    if (o && address)
        o->loaded_from = address == o->stored_at ? o->shadowed : address;
}

static uint64_t plus(uint64_t value, int64_t distance) {
    return value ? value + (uint64_t)distance : 0;
}

static void push(path *p, unsigned encoding) {
    store(p, encoding, plus(p->sp, -WORD));
    p->sp = plus(p->sp, -WORD);
    p->floor = bks_max(p->floor, p->sp);
}

static void pop(path *p, unsigned encoding) {
    load(p, encoding, p->sp);
    p->sp = encoding == SP ? 0 : plus(p->sp, WORD);
    if (encoding == FP)
        p->fp = 0;
}

static uint64_t value_of(const path *p, unsigned encoding) {
    return encoding == SP ? p->sp : encoding == FP ? p->fp : 0;
}

static void assign(path *p, unsigned encoding, uint64_t value) {
    if (encoding == SP)
        p->sp = value;
    else if (encoding == FP)
        p->fp = value;
}

static void apply_group_1(path *p, const bks_x86_instruction *in) {
    unsigned operation = in->reg & 7U;
    if (!in->is_direct || operation == GROUP_1_COMPARE)
        return;
    uint64_t value = value_of(p, in->base);
    assign(p, in->base,
           operation == GROUP_1_ADD        ? plus(value, in->immediate)
           : operation == GROUP_1_SUBTRACT ? plus(value, -in->immediate)
                                           : 0);
}

/* The 64-bit instructions with which compilers set the SP and FP, and save registers. */
static void apply_wide(path *p, const bks_x86_instruction *in) {
    enum { TO_REGISTER = 2, LAST_WITH_OPERANDS = 3 };
    uint64_t operand = plus(value_of(p, in->base), in->displacement);
    bool is_stack = !in->is_direct && in->base == SP;
    if (in->opcode == OP_GROUP_1_BYTE || in->opcode == OP_GROUP_1_LONG) {
        apply_group_1(p, in);
    } else if (in->opcode == OP_STORE && in->is_direct) {
        assign(p, in->base, value_of(p, in->reg));
    } else if (in->opcode == OP_STORE && is_stack) {
        store(p, in->reg, operand);
    } else if (in->opcode == OP_LEA || (in->opcode == OP_LOAD && in->is_direct)) {
        assign(p, in->reg, operand);
    } else if (in->opcode == OP_LOAD) {
        load(p, in->reg, is_stack || (in->base == FP && operand >= p->sp) ? operand : 0);
        assign(p, in->reg, 0);
    } else if (in->opcode == OP_EXCHANGE) {
        assign(p, in->reg, 0);
        assign(p, in->is_direct ? in->base : BKS_X86_NO_BASE, 0);
    } else if (in->opcode <= OP_LAST_ARITHMETIC && in->opcode >> 3 != GROUP_1_COMPARE &&
               (in->opcode & 7U) <= LAST_WITH_OPERANDS) {
        if (in->opcode & TO_REGISTER)
            assign(p, in->reg, 0);
        else if (in->is_direct)
            assign(p, in->base, 0);
    }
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

/* An indirect jump may be a tail call or a switch, so it tells nothing. */
static outcome apply_group_5(search *s, path *p, const bks_x86_instruction *in) {
    if ((in->reg & 7U) == GROUP_5_CALL)
        return call(s, p);
    if ((in->reg & 7U) == GROUP_5_PUSH)
        push(p, BKS_X86_NO_BASE);
    return (in->reg & 7U) == GROUP_5_JUMP ? ENDS : GOES_ON;
}

static outcome apply(search *s, path *p, const bks_x86_instruction *in) {
    switch (in->opcode) {
    case OP_RETURN:
    case OP_RETURN_AND_DROP:
        return RETURNS;
    case OP_CALL:
        return call(s, p);
    case OP_JUMP_LONG:
    case OP_JUMP_SHORT:
        queue(s, p, p->pc + (uint64_t)in->immediate);
        return ENDS;
    case OP_BREAKPOINT:
    case OP_HALT:
    case OP_UNDEFINED:
        return ENDS;
    case OP_GROUP_5:
        return apply_group_5(s, p, in);
    case OP_LEAVE:
        p->sp = p->fp;
        pop(p, FP);
        return GOES_ON;
    case OP_PUSH_LONG:
    case OP_PUSH_BYTE:
    case OP_PUSH_FLAGS:
        push(p, BKS_X86_NO_BASE);
        return GOES_ON;
    case OP_POP_MEMORY:
    case OP_POP_FLAGS:
        pop(p, BKS_X86_NO_BASE);
        return GOES_ON;
    default:
        break;
    }
    if ((in->opcode & ~15U) == OP_BRANCH_SHORT || (in->opcode & ~15U) == OP_BRANCH_LONG)
        queue(s, p, p->pc + (uint64_t)in->immediate);
    else if ((in->opcode & ~7U) == OP_PUSH)
        push(p, in->reg);
    else if ((in->opcode & ~7U) == OP_POP)
        pop(p, in->reg);
    else if (in->is_wide)
        apply_wide(p, in);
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
    bks_x86_instruction instruction;
    if (status != BKS_OK || s->steps++ >= MAX_STEPS ||
        !bks_x86_decode((bks_span){code, size}, &instruction))
        return ENDS;
    p->pc += instruction.length;
    return apply(s, p, &instruction);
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
static bool is_plausible(const path *p, const bks_x86_place *place) {
    return p->sp > p->floor && p->sp - place->sp < LARGEST_FRAME &&
           (!p->calls || p->sp % CALL_ALIGNMENT == WORD);
}

static void describe(const path *p, const bks_x86_place *place, bks_frame_layout *layout) {
    layout->base = BKS_X86_RSP;
    layout->guessed = true;
    layout->saved = BKS_BIT(BKS_X86_RIP);
    layout->offsets[BKS_X86_RIP] = (int32_t)(p->sp - place->sp);
    layout->sp_offset = layout->offsets[BKS_X86_RIP] + WORD;
    for (size_t i = 0; i < BKS_COUNT(preserved); i++) {
        uint64_t address = p->origins[i].loaded_from;
        if (!address) {
            layout->kept |= BKS_BIT(preserved[i].number);
        } else if (address >= place->sp && address < p->sp) {
            layout->saved |= BKS_BIT(preserved[i].number);
            layout->offsets[preserved[i].number] = (int32_t)(address - place->sp);
        }
    }
}

bool bks_x86_follow_to_return(const bks_memory *memory, const bks_x86_place *place,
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
