/* Itanium's rows. What its tables say depends on the frame in ways that no fixed row can express:
 * where a stacked register lies, which predicates hold, how large the caller's frame is. So this
 * source works out the caller's registers itself, and gives a row of constants. */
#include "format/ia64/ia64.h"
#include "format/dwarf/constants.h"
#include "unwind/effort.h"
#include "unwind/rows/sources.h"

enum { WORD = 8, CONSTANT_SIZE = 1 + WORD, SP_NUMBER = 12, LOADRS_SHIFT = 16 };
_Static_assert(BKS_IA64_SLOT_COUNT *CONSTANT_SIZE <= BKS_ROW_PROGRAM_SIZE, "room for each slot");

/* Offsets in Linux's struct sigcontext and struct pt_regs. */
enum { SC_IP = 40, SC_BSP = 72, SC_PFS = 112, SC_B0 = 136, SC_R0 = 200, SC_LOADRS = 2520 };
enum { PT_B6 = 0, PT_B7 = 8, PT_PSR = 64, PT_IP = 72, PT_PFS = 96, PT_BSPSTORE = 120 };
enum { PT_B0 = 136, PT_LOADRS = 144, PT_SP = 160 };
/* The word of pt_regs that holds each of r0 to r31, or 0. */
static const uint8_t pt_words[BKS_IA64_FIRST_STACKED] = {0,  19, 25, 26, 0,  0,  0,  0,  4,  5,  6,
                                                         7,  20, 21, 24, 23, 27, 28, 29, 30, 31, 32,
                                                         33, 34, 35, 36, 37, 38, 39, 40, 41, 42};
/* The kernel sets this predicate when an entry switched from the user's stacks. */
enum { FROM_USER_STACKS = 3 };

typedef struct step {
    const bks_query *query;
    const bks_frame_state *frame;
    bks_row table;
    bks_ia64_remarks remarks;
    bks_frame_state caller;
} step;

static bool has(const bks_frame_state *frame, unsigned slot) {
    return frame->known & BKS_BIT(slot);
}

static bool is_first(const bks_walker *walker) {
    return walker->method == BKS_METHOD_CONTEXT && !walker->at_return_address;
}

/* Only such a frame has scratch registers, and need not have made a call. */
static bool is_interrupted(const step *s) {
    return is_first(s->query->walker) || has(s->frame, BKS_IA64_SIGCONTEXT) ||
           has(s->frame, BKS_IA64_PT_REGS);
}

static bks_status get(const step *s, const bks_frame_state *frame, unsigned slot, uint64_t *value) {
    return bks_walker_get(s->query->walker, frame, slot, value, s->query->fault);
}

static bks_status load(const step *s, uint64_t address, uint64_t *value) {
    bks_status status = bks_walker_load(s->query->walker, address, value);
    if (status == BKS_OK)
        return status;
    return bks_fault_set(s->query->fault, status, "the stack cannot be read", address);
}

static void carry(step *s, unsigned source, unsigned slot) {
    bks_frame_carry(s->frame, source, &s->caller, slot);
}

/* Where the register that belongs at `address` of the backing store was spilled. */
static uint64_t spilled_at(const bks_frame_state *frame, uint64_t address) {
    uint64_t from = frame->words[BKS_IA64_MOVED_FROM];
    if (!has(frame, BKS_IA64_MOVED_FROM) || address < from)
        return address;
    return bks_ia64_skip(frame->words[BKS_IA64_MOVED_TO],
                         bks_ia64_registers_between(from, address));
}

static unsigned unsaved_source(unsigned slot) {
    if (slot == BKS_IA64_IP)
        return BKS_IA64_B0;
    return slot == BKS_IA64_CFM ? BKS_IA64_PFS : slot;
}

static void find_stacked(step *s, unsigned index, unsigned slot) {
    uint64_t bsp;
    uint64_t marker;
    if (get(s, s->frame, BKS_IA64_CFM, &marker) != BKS_OK)
        return;
    bool in_use =
        index < (is_interrupted(s) ? bks_ia64_frame_size(marker) : bks_ia64_local_count(marker));
    /* Before a tail call, gcc restores everything and shrinks the frame, with no record of it. */
    if (!in_use && is_interrupted(s))
        carry(s, unsaved_source(slot), slot);
    else if (in_use && get(s, s->frame, BKS_IA64_BSP, &bsp) == BKS_OK)
        bks_frame_set_address(&s->caller, slot, spilled_at(s->frame, bks_ia64_skip(bsp, index)));
}

static void find_scratch(step *s, unsigned number, unsigned slot) {
    const bks_walker *walker = s->query->walker;
    const uint64_t *words = s->frame->words;
    uint64_t value;
    if (has(s->frame, BKS_IA64_SIGCONTEXT))
        bks_frame_set_address(&s->caller, slot, words[BKS_IA64_SIGCONTEXT] + SC_R0 + number * WORD);
    else if (has(s->frame, BKS_IA64_PT_REGS))
        bks_frame_set_address(&s->caller, slot, words[BKS_IA64_PT_REGS] + pt_words[number] * WORD);
    else if (is_first(walker) &&
             bks_target_read_register(walker->target, walker->thread, number, &value) == BKS_OK)
        bks_frame_set_value(&s->caller, slot, value);
}

static void find_general(step *s, unsigned number, unsigned slot) {
    if (!number)
        bks_frame_set_value(&s->caller, slot, 0);
    else if (number >= 4 && number <= 7)
        carry(s, BKS_IA64_R4 + number - 4, slot);
    else if (number == SP_NUMBER)
        bks_frame_set_value(&s->caller, slot, s->frame->sp);
    else if (number >= BKS_IA64_FIRST_STACKED)
        find_stacked(s, number - BKS_IA64_FIRST_STACKED, slot);
    else
        find_scratch(s, number, slot);
}

/* Leaves the slot unknown if the rule needs what is lost. */
static void find(step *s, bks_rule rule, unsigned slot) {
    uint64_t offset = (uint64_t)rule.offset;
    if (rule.kind == BKS_RULE_AT_CFA)
        bks_frame_set_address(&s->caller, slot, s->caller.sp + offset);
    else if (rule.kind == BKS_RULE_AT_REGISTER)
        bks_frame_set_address(&s->caller, slot, s->frame->sp + offset);
    else if (rule.kind != BKS_RULE_REGISTER)
        return;
    else if (rule.source == BKS_IA64_SP)
        bks_frame_set_value(&s->caller, slot, s->frame->sp + offset);
    else if (rule.source >= BKS_IA64_GENERAL)
        find_general(s, rule.source - BKS_IA64_GENERAL, slot);
    else
        carry(s, rule.source, slot);
}

/* For a register without which there is no caller. */
static bks_status need(const step *s, bks_rule rule, unsigned slot, uint64_t *value) {
    bks_status status = get(s, &s->caller, slot, value);
    if (status != BKS_OK && has(&s->caller, slot) && rule.kind == BKS_RULE_REGISTER &&
        rule.source >= BKS_IA64_GENERAL + BKS_IA64_FIRST_STACKED)
        s->query->fault->what = "the register backing store cannot be read";
    return status;
}

/* Such saves count from the prologue's end. But some functions are all prologue, as is the one that
 * starts each kernel thread, and no call can come before these two. */
static void apply_untimed_saves(step *s) {
    if (s->remarks.untimed_ip.kind != BKS_RULE_UNDEFINED)
        s->table.rules[BKS_IA64_IP] = s->remarks.untimed_ip;
    if (s->remarks.untimed_cfm.kind != BKS_RULE_UNDEFINED)
        s->table.rules[BKS_IA64_CFM] = s->remarks.untimed_cfm;
}

static bks_status apply_table(step *s) {
    if (s->query->is_return_address)
        apply_untimed_saves(s);
    find(s, s->table.cfa, BKS_IA64_SP);
    BKS_TRY(need(s, s->table.cfa, BKS_IA64_SP, &s->caller.sp));
    for (unsigned slot = 0; slot < BKS_IA64_NAMED_COUNT; slot++) {
        if (s->remarks.unsure & BKS_BIT(slot))
            continue;
        if (bks_row_has(&s->table, slot))
            find(s, s->table.rules[slot], slot);
        else if (bks_cpu_ia64.preserved & BKS_BIT(slot))
            carry(s, slot, slot);
    }
    carry(s, BKS_IA64_MOVED_FROM, BKS_IA64_MOVED_FROM);
    carry(s, BKS_IA64_MOVED_TO, BKS_IA64_MOVED_TO);
    return need(s, s->table.rules[BKS_IA64_IP], BKS_IA64_IP, &s->caller.pc);
}

/* The function has switched backing stores. The old one would have reached `old_bsp`, but its last
 * `dirty` registers were still in the CPU, and so went to the new one, just below `bsp`. */
static bks_status switch_back(step *s, uint64_t bsp, uint64_t old_bsp, int64_t dirty) {
    uint64_t moved_to = bks_ia64_skip(bsp, -dirty);
    uint64_t earlier = s->frame->words[BKS_IA64_MOVED_FROM];
    if (dirty < 0 || (has(s->frame, BKS_IA64_MOVED_FROM) && moved_to < earlier && earlier < bsp))
        return bks_fault_set(s->query->fault, BKS_ERROR_UNSUPPORTED,
                             "a switch of backing stores cannot be followed", old_bsp);
    bks_frame_set_value(&s->caller, BKS_IA64_BSP, old_bsp);
    bks_frame_set_value(&s->caller, BKS_IA64_MOVED_FROM, bks_ia64_skip(old_bsp, -dirty));
    bks_frame_set_value(&s->caller, BKS_IA64_MOVED_TO, spilled_at(s->frame, moved_to));
    return BKS_OK;
}

static bks_status count_dirty(const step *s, uint64_t bsp, uint64_t loadrs_at, int64_t *dirty) {
    uint64_t loadrs;
    BKS_TRY(load(s, loadrs_at, &loadrs));
    *dirty = bks_ia64_registers_between(bsp - (loadrs >> LOADRS_SHIFT), bsp);
    return BKS_OK;
}

static void lose_bsp(step *s) {
    s->caller.known &= ~BKS_BIT(BKS_IA64_BSP);
    s->caller.saved &= s->caller.known;
}

/* Each of the next three leaves the caller's BSP at the end of `*count` of its registers. */

static bks_status leave_call(step *s, uint64_t marker, unsigned *count) {
    *count = bks_ia64_local_count(marker);
    if (!bks_row_has(&s->table, BKS_IA64_BSP))
        return BKS_OK;
    uint64_t bsp;
    uint64_t old_bsp;
    BKS_TRY(get(s, s->frame, BKS_IA64_BSP, &bsp));
    BKS_TRY(get(s, &s->caller, BKS_IA64_BSP, &old_bsp));
    uint64_t old_store = old_bsp;
    if (bks_row_has(&s->table, BKS_IA64_BSPSTORE))
        BKS_TRY(get(s, &s->caller, BKS_IA64_BSPSTORE, &old_store));
    if (old_bsp == bsp)
        return BKS_OK;
    return switch_back(s, bsp, old_bsp, bks_ia64_registers_between(old_store, old_bsp));
}

static bks_status leave_signal(step *s, uint64_t marker, unsigned *count) {
    uint64_t context = s->caller.words[BKS_IA64_IP] - SC_IP;
    bks_frame_set_value(&s->caller, BKS_IA64_SIGCONTEXT, context);
    bks_frame_set_address(&s->caller, BKS_IA64_PFS, context + SC_PFS);
    bks_frame_set_address(&s->caller, BKS_IA64_B0, context + SC_B0);
    for (unsigned number = 6; number <= 7; number++)
        bks_frame_set_address(&s->caller, BKS_IA64_B0 + number, context + SC_B0 + number * WORD);
    *count = bks_ia64_frame_size(marker);
    uint64_t bsp;
    /* The trampoline moves the BSP in several steps before it saves it, and records none. */
    if ((is_interrupted(s) && !bks_row_has(&s->table, BKS_IA64_BSP)) ||
        get(s, s->frame, BKS_IA64_BSP, &bsp) != BKS_OK) {
        lose_bsp(s);
        return BKS_OK;
    }
    uint64_t old_bsp;
    int64_t dirty;
    BKS_TRY(load(s, context + SC_BSP, &old_bsp));
    if (old_bsp == bsp)
        return BKS_OK;
    BKS_TRY(count_dirty(s, bsp, context + SC_LOADRS, &dirty));
    return switch_back(s, bsp, old_bsp, dirty);
}

static bks_status leave_interruption(step *s, uint64_t marker, unsigned *count) {
    uint64_t regs = s->caller.words[BKS_IA64_IP] - PT_IP;
    uint64_t psr;
    BKS_TRY(load(s, regs + PT_PSR, &psr));
    BKS_TRY(load(s, regs + PT_SP, &s->caller.sp));
    s->caller.pc += bks_ia64_resumed_slot(psr);
    bks_frame_set_value(&s->caller, BKS_IA64_IP, s->caller.pc);
    bks_frame_set_address(&s->caller, BKS_IA64_SP, regs + PT_SP);
    bks_frame_set_value(&s->caller, BKS_IA64_PT_REGS, regs);
    bks_frame_set_address(&s->caller, BKS_IA64_PFS, regs + PT_PFS);
    bks_frame_set_address(&s->caller, BKS_IA64_B0, regs + PT_B0);
    bks_frame_set_address(&s->caller, BKS_IA64_B0 + 6, regs + PT_B6);
    bks_frame_set_address(&s->caller, BKS_IA64_B0 + 7, regs + PT_B7);
    /* A system call runs on in its caller's frame, and leaves the marker's top bit clear. */
    *count = marker >> 63 ? bks_ia64_frame_size(marker) : 0;
    uint64_t predicates;
    uint64_t bsp;
    if (get(s, s->frame, BKS_IA64_PR, &predicates) != BKS_OK ||
        get(s, s->frame, BKS_IA64_BSP, &bsp) != BKS_OK) {
        lose_bsp(s);
        return BKS_OK;
    }
    if (!(predicates & BKS_BIT(FROM_USER_STACKS)))
        return BKS_OK;
    uint64_t old_store;
    int64_t dirty;
    BKS_TRY(load(s, regs + PT_BSPSTORE, &old_store));
    BKS_TRY(count_dirty(s, bsp, regs + PT_LOADRS, &dirty));
    return switch_back(s, bsp, bks_ia64_skip(old_store, dirty), dirty);
}

static bks_status leave(step *s) {
    bks_ia64_marker kind = s->remarks.marker;
    uint64_t marker;
    unsigned count;
    BKS_TRY(need(s, s->table.rules[BKS_IA64_CFM], BKS_IA64_CFM, &marker));
    if (kind == BKS_IA64_CALLED)
        BKS_TRY(leave_call(s, marker, &count));
    else if (!(s->caller.saved & BKS_BIT(BKS_IA64_IP)))
        return bks_fault_set(s->query->fault, BKS_ERROR_MALFORMED,
                             "the table does not say where the interrupted IP is", s->query->pc);
    else
        BKS_TRY((kind == BKS_IA64_SIGNAL ? leave_signal : leave_interruption)(s, marker, &count));
    uint64_t end;
    if (get(s, &s->caller, BKS_IA64_BSP, &end) == BKS_OK)
        bks_frame_set_value(&s->caller, BKS_IA64_BSP, bks_ia64_skip(end, -(int64_t)count));
    else
        lose_bsp(s);
    return BKS_OK;
}

/* A walk that only moves down a backing store ends where that memory does. */
static bool moves_down_the_store(const step *s) {
    uint64_t bsp;
    uint64_t word;
    uint64_t next = s->caller.words[BKS_IA64_BSP];
    return has(&s->caller, BKS_IA64_BSP) && get(s, s->frame, BKS_IA64_BSP, &bsp) == BKS_OK &&
           next < bsp && load(s, spilled_at(&s->caller, next), &word) == BKS_OK;
}

/* The conventions keep a call's return address within its function. So one at a function's very
 * start was put there, as the kernel does to make handlers return to its exit code. */
static bool returns_to_entry(const step *s) {
    bks_target *target = s->query->target;
    bks_module module;
    bks_pin pin;
    bks_ia64_entry entry;
    bks_fault ignored;
    bool is_entry =
        bks_target_pin_module(target, s->caller.pc, &module, &pin) == BKS_OK &&
        bks_ia64_find_entry(&module, &target->memory, s->caller.pc, &entry, &ignored) == BKS_OK &&
        entry.start == s->caller.pc;
    bks_registry_unpin(pin);
    return is_entry;
}

static void make_row(const step *s, bks_row *row) {
    const uint64_t unfollowed =
        BKS_BIT(BKS_IA64_RNAT) | BKS_BIT(BKS_IA64_BSPSTORE) | BKS_BIT(BKS_IA64_PRIUNAT);
    uint8_t *program = s->query->target->row_program;
    row->programs[0] = program;
    for (unsigned slot = 0; slot < BKS_IA64_SLOT_COUNT; slot++) {
        bks_rule rule = {BKS_RULE_UNDEFINED, 0, CONSTANT_SIZE, (int32_t)slot * CONSTANT_SIZE};
        if (s->caller.known & ~unfollowed & BKS_BIT(slot))
            rule.kind =
                s->caller.saved & BKS_BIT(slot) ? BKS_RULE_AT_EXPRESSION : BKS_RULE_EXPRESSION;
        program[rule.offset] = DW_OP_const8s;
        memcpy(program + rule.offset + 1, &s->caller.words[slot], WORD);
        bks_row_set(row, slot, rule);
    }
    /* No rule counts from it. */
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, BKS_IA64_SP, 0);
}

static bks_status find_entry(const step *s, bks_ia64_entry *entry, bool *is_leaf) {
    const bks_query *query = s->query;
    const bks_memory *memory = &query->target->memory;
    bks_status status = bks_ia64_find_entry(query->module, memory, query->pc, entry, query->fault);
    *is_leaf = status == BKS_ERROR_NOT_FOUND && is_interrupted(s);
    if (*is_leaf)
        return BKS_OK;
    BKS_TRY(status);
    BKS_TRY(bks_ia64_load_records(query->module, memory, entry, query->fault));
    return bks_effort_spend(query->target, entry->records.size, query->pc, query->fault);
}

BKS_NOINLINE static bks_status find_row(const bks_query *query, bks_row *row) {
    step s = {.query = query, .frame = &query->walker->frame};
    bks_ia64_entry entry;
    bool is_leaf;
    uint64_t predicates;
    BKS_TRY(find_entry(&s, &entry, &is_leaf));
    bool has_predicates = get(&s, s.frame, BKS_IA64_PR, &predicates) == BKS_OK;
    BKS_TRY(bks_ia64_row(&entry, query->pc, has_predicates ? &predicates : NULL, &s.table,
                         &s.remarks, query->fault));
    BKS_TRY(apply_table(&s));
    bks_row_init(row, &bks_cpu_ia64, query->pc);
    row->flags = s.table.flags;
    bool is_call = s.remarks.marker == BKS_IA64_CALLED;
    if (s.caller.pc || !is_call)
        BKS_TRY(leave(&s));
    /* A kernel thread begins with a struct pt_regs of zeros. */
    if (!s.caller.pc && (is_call || !s.caller.sp))
        row->flags = BKS_ROW_OUTERMOST;
    /* Code that has made a call with no record of saving rp first seems to be its own caller. */
    bool is_untimed = s.remarks.untimed_ip.kind != BKS_RULE_UNDEFINED && is_interrupted(&s);
    if ((is_leaf || is_untimed) && entry.start <= s.caller.pc && s.caller.pc < entry.end)
        row->flags |= BKS_ROW_DOUBTED;
    if (moves_down_the_store(&s))
        row->flags |= BKS_ROW_SECOND_STACK;
    /* Two such frames in a row would escape the check for progress. */
    if (is_call && (query->is_return_address || is_interrupted(&s)) && returns_to_entry(&s))
        row->flags |= BKS_ROW_TO_ENTRY;
    make_row(&s, row);
    return BKS_OK;
}

bks_status bks_row_from_ia64(const bks_query *query, bks_row *row) {
    if (!(query->target->cpu->formats & BKS_CPU_HAS_IA64) || !query->module ||
        !query->module->sections[BKS_SECTION_IA64_UNWIND].size)
        return BKS_ERROR_NOT_FOUND;
    return find_row(query, row);
}
