/* Rows for Go code. Its table gives the size of the frame at each PC, and its compiler lays every
 * frame out alike:
 *
 *        where calls push           with a link register
 *        return address             ...
 *        caller's FP                return address      <- SP
 *        ...            <- SP       caller's FP
 *
 * A few functions of the runtime begin a stack, or leave one for another, and are known by name. */
#include "format/dwarf/constants.h"
#include "format/go/table.h"
#include "unwind/effort.h"
#include "unwind/rows/go_threads.h"
#include "unwind/rows/known_code.h"

enum { WORD = sizeof(uint64_t), LARGEST_FRAME = 1 << 30 };

typedef enum role {
    PLAIN,
    OUTERMOST,
    INJECTED,      /* a signal handler made it look as if the interrupted code had called it */
    CALLED_FROM_C, /* whose registers it saves in its own way */
    CALLS_C,
    RUNS_ON_SYSTEM_STACK,
    GROWS_STACK,
    LEAVES_GOROUTINE
} role;

/* A walk of this process may call no more of libc than it must. */
static bool begins_with(const char *name, const char *prefix) {
    while (*prefix && *name == *prefix)
        name++, prefix++;
    return !*prefix;
}

static role role_of(const bks_go_function *function) {
    static const struct {
        const char *name;
        role role;
    } roles[] = {{"runtime.goexit", OUTERMOST},
                 {"runtime.mstart", OUTERMOST},
                 {"runtime.rt0_go", OUTERMOST},
                 {"runtime.asyncPreempt", INJECTED},
                 {"runtime.sigpanic", INJECTED},
                 {"runtime.debugCallV2", INJECTED},
                 {"crosscall2", CALLED_FROM_C},
                 {"runtime.asmcgocall", CALLS_C},
                 {"runtime.systemstack", RUNS_ON_SYSTEM_STACK},
                 {"runtime.morestack", GROWS_STACK},
                 {"runtime.mcall", LEAVES_GOROUTINE}};
    for (size_t i = 0; i < BKS_COUNT(roles); i++)
        if (begins_with(function->name, roles[i].name) && !function->name[strlen(roles[i].name)])
            return roles[i].role;
    return PLAIN;
}

typedef struct frame {
    bks_go_function function;
    bks_go_run size;
    role role;
} frame;

static void describe_injected(const bks_cpu *cpu, const frame *f, bks_row *row) {
    enum { PUSHED = 16 }; /* with the link register as it was */
    row->flags = BKS_ROW_SIGNAL;
    if (cpu->call_push)
        return;
    row->cfa.offset += PUSHED;
    row->rules[cpu->fp].offset -= PUSHED;
    if (f->size.value)
        bks_row_save_at_cfa(row, cpu->pc, -f->size.value - PUSHED);
    else
        bks_row_set(row, cpu->pc, bks_rule_of(BKS_RULE_REGISTER, cpu->return_slot, 0));
    bks_row_save_at_cfa(row, cpu->return_slot, -PUSHED);
    row->return_slot = cpu->pc;
}

static void describe(const bks_query *query, const frame *f, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    int32_t size = f->size.value;
    bks_frameless_row(query, (unsigned)size, row);
    row->flags = BKS_ROW_SHARED_MAPPING; /* the stacks of goroutines lie in one heap */
    uint64_t kept = BKS_BIT(cpu->fp) | BKS_BIT(cpu->sp) | BKS_BIT(cpu->return_slot);
    if (f->role != CALLED_FROM_C)
        kept |= BKS_BIT(bks_go_g_slot(cpu));
    bks_row_lose(row, cpu->preserved & ~kept);

    bool is_record_on_top = cpu->call_push || f->role == CALLED_FROM_C;
    int32_t return_offset = is_record_on_top ? -WORD : -size;
    bool has_just_opened = query->pc == f->size.start && f->size.previous <= 0;
    bks_row_set(row, cpu->fp, bks_rule_of(BKS_RULE_SAME, 0, 0));
    if (size)
        bks_row_save_at_cfa(row, cpu->return_slot, return_offset);
    if (size && !has_just_opened)
        bks_row_save_at_cfa(row, cpu->fp, return_offset - WORD);
    if (f->role == INJECTED)
        describe_injected(cpu, f, row);
}

/* Has the row count from `sp` in place of the frame's own. */
static bks_status move_to(const bks_query *query, uint64_t sp, bks_row *row) {
    uint8_t *program = query->target->row_program;
    program[0] = DW_OP_addr;
    memcpy(program + 1, &sp, sizeof sp);
    row->programs[0] = program;
    row->cfa_addend = row->cfa.offset;
    row->cfa = (bks_rule){BKS_RULE_EXPRESSION, 0, 1 + sizeof sp, 0};
    return BKS_OK;
}

static bool leads_to_a_call(const bks_query *query, const bks_row *row) {
    bks_frame_state caller;
    bks_fault ignored;
    return bks_evaluate_row(query->walker, row, &caller, &ignored) == BKS_OK &&
           bks_follows_call(query->target, caller.pc);
}

static bks_status give_up(const bks_query *query) {
    return bks_fault_set(query->fault, BKS_ERROR_UNAVAILABLE, "the Go runtime is switching stacks",
                         query->pc);
}

static bks_status end_here(bks_row *row) {
    row->flags = BKS_ROW_OUTERMOST;
    return BKS_OK;
}

/* The goroutine was saved as its function will see it once runtime.morestack has returned. */
static bks_status return_from_growing(const bks_query *query, const bks_goroutine *goroutine,
                                      bks_row *row) {
    uint64_t sp = goroutine->saved_sp - WORD, pc;
    if (!goroutine->self)
        return end_here(row);
    if (!query->target->cpu->call_push || bks_walker_load(query->walker, sp, &pc) != BKS_OK ||
        pc != goroutine->saved_pc)
        return give_up(query);
    return move_to(query, sp, row);
}

static bool return_from_c(const bks_query *query, const frame *f, bks_row *row) {
    for (unsigned way = 0; way < BKS_GO_WAYS_TO_C; way++) {
        uint64_t sp;
        if (bks_go_sp_before_c(query->walker, way, &sp) && move_to(query, sp, row) == BKS_OK &&
            leads_to_a_call(query, row))
            return true;
        describe(query, f, row);
    }
    return false;
}

static bks_status cross_switch(const bks_query *query, const frame *f, bks_row *row) {
    uint64_t sp = query->walker->frame.sp;
    bks_go_thread thread;
    bool has_thread = bks_go_find_thread(query->walker, &thread);
    if (f->role == CALLS_C && query->is_return_address && return_from_c(query, f, row))
        return BKS_OK;
    if (has_thread && bks_goroutine_holds(&thread.current, sp))
        return BKS_OK;
    if (f->role == LEAVES_GOROUTINE && query->is_return_address)
        return end_here(row);
    if (!has_thread || f->role == CALLS_C || f->role == LEAVES_GOROUTINE)
        return give_up(query);
    if (f->role == GROWS_STACK)
        return query->is_return_address ? return_from_growing(query, &thread.current, row)
                                        : give_up(query);
    if (sp != thread.system_sp) /* it was called on the system stack */
        return BKS_OK;
    return bks_goroutine_holds(&thread.current, thread.current.saved_sp)
               ? move_to(query, thread.current.saved_sp, row)
               : give_up(query);
}

/* Any other function that writes the SP leaves its frame pointer alone meanwhile. That is still, or
 * again, the caller's for this many bytes after the frame opens and before it closes. */
static bks_status cross_by_frame_pointer(const bks_query *query, const frame *f, bks_row *row) {
    enum { OPENING = 12, CLOSING = 4 };
    const bks_cpu *cpu = query->target->cpu;
    int32_t size = f->size.value;
    if (!size) {
        bool is_at_edge = query->pc == f->function.entry || f->size.previous > 0;
        return is_at_edge && !query->is_return_address ? BKS_OK : give_up(query);
    }
    if (!query->is_return_address &&
        ((f->size.previous <= 0 && query->pc - f->size.start < OPENING) ||
         f->size.end - query->pc == CLOSING || size <= WORD))
        return BKS_OK;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, cpu->call_push ? 2 * WORD : size + WORD);
    return leads_to_a_call(query, row) ? BKS_OK : give_up(query);
}

/* Without cgo, the kernel returns from a signal handler to the start of a function of Go's. */
static bool returns_from_signal(const bks_query *query, const bks_go_table *table) {
    bks_go_function function;
    return bks_go_find_function(table, query->pc, &function) &&
           begins_with(function.name, "runtime.sigreturn") &&
           (query->pc == function.entry || !query->is_return_address);
}

bks_status bks_row_from_go(const bks_query *query, bks_row *row) {
    const bks_module_detail *detail = query->module ? bks_detail_of(query->module) : NULL;
    if (!detail || !detail->go || bks_go_g_slot(query->target->cpu) == BKS_NO_SLOT)
        return BKS_ERROR_NOT_FOUND;
    if (returns_from_signal(query, detail->go)) {
        bks_sigreturn_row(query, row);
        return BKS_OK;
    }
    frame f;
    uint64_t address = bks_query_address(query);
    if (!bks_go_find_function(detail->go, address, &f.function))
        return BKS_ERROR_NOT_FOUND;
    bool has_size =
        bks_go_find_run(detail->go, &f.function, f.function.frame_sizes, address, &f.size);
    BKS_TRY(bks_effort_spend(query->target, f.size.bytes_read, query->pc, query->fault));
    if (!has_size) /* C code that Go's own linker took in */
        return BKS_ERROR_NOT_FOUND;
    if (f.size.value < 0 || f.size.value > LARGEST_FRAME)
        return bks_fault_set(query->fault, BKS_ERROR_MALFORMED,
                             "a Go function's frame size is out of range", query->pc);
    f.role = role_of(&f.function);
    describe(query, &f, row);
    if (f.role == OUTERMOST)
        return end_here(row);
    if (f.role == INJECTED || f.role == CALLED_FROM_C ||
        (f.role == PLAIN && !(f.function.flags & BKS_GO_WRITES_SP)))
        return BKS_OK;
    if (!query->walker)
        return give_up(query);
    return f.role == PLAIN ? cross_by_frame_pointer(query, &f, row) : cross_switch(query, &f, row);
}
