/* Code that commonly has no table, known by its instructions. */
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"
#include "unwind/rows/tables.h"

static const bks_stub *stub_at(const bks_query *query, uint64_t *start) {
    return bks_stub_at(query->target, query->pc, query->is_return_address, start);
}

bool bks_at_sigreturn(const bks_query *query) {
    const bks_stub *stub = stub_at(query, NULL);
    return stub && stub->kind == BKS_STUB_SIGRETURN;
}

bool bks_at_fiber_start(const bks_query *query) {
    const bks_stub *stub = stub_at(query, NULL);
    return stub && stub->kind == BKS_STUB_FIBER_START;
}

void bks_sigreturn_row(const bks_query *query, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row_init(row, cpu, query->pc);
    row->flags = BKS_ROW_SIGNAL;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, cpu->signal_context);
    row->return_slot = cpu->pc;
    for (unsigned slot = 0; slot < cpu->general_count + cpu->context_vectors; slot++)
        bks_row_save_at_cfa(row, slot, cpu->context_offsets[slot]);
}

/* A new thread and its parent leave the system call by the same instructions, and its result tells
 * them apart. /proc does not show that, but only the parent has a return address on its stack. */
static bks_status finish_clone_row(const bks_query *query, bks_row *row) {
    uint64_t result;
    if (bks_cursor_get((const bks_cursor *)query->walker, 0, &result) != BKS_OK)
        return bks_follows_call(query->target, bks_caller_by(query->walker, row).pc)
                   ? BKS_OK
                   : BKS_ERROR_NOT_FOUND;
    if (!result)
        row->flags = BKS_ROW_OUTERMOST;
    return BKS_OK;
}

/* A linker lays its jumps out in an array. */
static bool has_neighbour(const bks_query *query, const bks_stub *stub, uint64_t start) {
    enum { SMALL_ENTRY = 8, LARGE_ENTRY = 16 };
    for (uint64_t size = SMALL_ENTRY; size <= LARGE_ENTRY && start % size == 0; size *= 2)
        if (bks_match_code(query->target, start - size, false, stub, 1, NULL) ||
            bks_match_code(query->target, start + size, false, stub, 1, NULL))
            return true;
    return false;
}

static bool read_destination(bks_target *target, const bks_stub *jump, uint64_t start,
                             uint64_t *destination) {
    uint64_t operand = start + strlen(jump->pattern) / 2;
    int32_t distance;
    return bks_target_read(target, operand, &distance, sizeof distance) == BKS_OK &&
           bks_target_read(target, operand + sizeof distance + (uint64_t)distance, destination,
                           sizeof *destination) == BKS_OK;
}

/* The row there would say more, but a second one does not fit a signal handler's stack. */
BKS_NOINLINE static bool begins_function(bks_target *target, uint64_t address) {
    bks_module module;
    bks_pin pin;
    bks_cfi cfi;
    bks_fde fde;
    bks_fault ignored;
    bool begins = bks_target_pin_module(target, address, &module, &pin) == BKS_OK &&
                  bks_module_find_fde(target, &module, address, &cfi, &fde, &ignored) == BKS_OK &&
                  fde.start == address;
    bks_registry_unpin(pin);
    return begins;
}

/* A jump changes no frame, so there is none here if there is none where it leads: at a function's
 * entry, or in the PLT while the function is not bound yet. */
static bool leads_to_no_frame(bks_target *target, const bks_stub *jump, uint64_t start) {
    uint64_t destination;
    if (!read_destination(target, jump, start, &destination))
        return false;
    const bks_stub *stub = bks_stub_at(target, destination, false, NULL);
    return (stub && stub->kind == BKS_STUB_FRAMELESS && !stub->pushed) ||
           begins_function(target, destination);
}

/* The same bytes may lie in the middle of a function, with a dead return address on top of the
 * stack or in the link register. So it takes more to be sure that they are a stub. */
static bool is_surely_stub(const bks_query *query, const bks_stub *stub, uint64_t start,
                           uint64_t caller) {
    const bks_module *module = query->module;
    if (bks_direct_callee(query->target, caller) == start)
        return true;
    if (!module)
        return false;
    /* A JIT that gives its functions tables leaves only its linker's stubs without. */
    if (module->flags & BKS_MODULE_JIT)
        return module->sections[BKS_SECTION_EH_FRAME].size != 0;
    return stub->kind != BKS_STUB_BARE_JUMP || has_neighbour(query, stub, start) ||
           leads_to_no_frame(query->target, stub, start);
}

static bks_status find_stub_row(const bks_query *query, bool must_be_sure, bks_row *row) {
    uint64_t start;
    const bks_stub *stub = stub_at(query, &start);
    if (!stub)
        return BKS_ERROR_NOT_FOUND;
    bks_frameless_row(query, stub->pushed, row);
    switch (stub->kind) {
    case BKS_STUB_SIGRETURN:
        bks_sigreturn_row(query, row);
        return BKS_OK;
    case BKS_STUB_FIBER_START:
    case BKS_STUB_THREAD_START:
        row->flags = BKS_ROW_OUTERMOST;
        return BKS_OK;
    case BKS_STUB_CLONE:
        return finish_clone_row(query, row);
    default:
        break;
    }
    uint64_t caller = bks_caller_by(query->walker, row).pc;
    bool is_stub = bks_follows_call(query->target, caller) &&
                   (!must_be_sure || is_surely_stub(query, stub, start, caller));
    return is_stub ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

bks_status bks_stub_row(const bks_query *query, bks_row *row) {
    return find_stub_row(query, true, row);
}

bks_status bks_guessed_stub_row(const bks_query *query, bks_row *row) {
    return find_stub_row(query, false, row);
}
