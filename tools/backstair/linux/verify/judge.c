#include "judge.h"

#include <backstair/registry_format.h>
#include <backstair/unwind.h>
#include <string.h>

#include "base/map.h"
#include "cli.h"

/* Outer frames were checked when they were innermost, and since then have not run. */
enum { CHECKED_FRAMES = INSIDE_FRAMES - 1, MOST_FINDINGS = 10000 };

typedef struct dispute {
    uint64_t pc;
    bool at_return_address;
    bool lacks_table;
    shadow_frame *caller;
    char problem[160];
} dispute;

bool judge_open(judge *self, pid_t pid) {
    judge_close(self);
    const bks_symbolizer_options names = {.size = sizeof names, .flags = BKS_SYMBOLS_NAMES_ONLY};
    bks_error error;
    if (view_open(&self->view, (uint64_t)pid, &error) == BKS_OK &&
        bks_symbolizer_create(self->view.process, &names, &self->symbolizer, &error) == BKS_OK)
        return true;
    cli_fail("%s", error.message);
    return false;
}

void judge_close(judge *self) {
    bks_symbolizer_destroy(self->symbolizer);
    view_close(&self->view);
    self->symbolizer = NULL;
    self->inside = (inside){0};
}

static void refresh(judge *self) {
    view_refresh(&self->view);
    self->is_stale = false;
}

static bool differs(dispute *out, const char *name, uint64_t expected, uint64_t found) {
    if (expected != found)
        (void)snprintf(out->problem, sizeof out->problem,
                       "the caller's %s: expected 0x%" PRIx64 ", found 0x%" PRIx64, name, expected,
                       found);
    return expected != found;
}

/* A handler may change the registers that it will return to. */
static void reload_context(const judge *self, shadow_frame *frame) {
    ucontext_t context;
    size_t size = offsetof(ucontext_t, uc_mcontext) + sizeof(bks_registers) + sizeof(uint64_t);
    if (bks_target_read(self->view.target, frame->context, &context, size) != BKS_OK)
        return;
    bks_registers registers;
    machine_convert_context(&context, &registers);
    frame->pc = registers.value[machine.pc];
    frame->sp = registers.value[machine.sp];
    for (size_t i = 0; i < machine.preserved_count; i++)
        frame->preserved[i] = registers.value[machine.preserved[i]];
}

/* A function that overwrites its own slot has a wrong table. Anyone else is taken for a collector.
 */
static bool register_agrees(judge *self, const bks_cursor *cursor, size_t index, dispute *out) {
    shadow_frame *caller = out->caller;
    int number = machine.preserved[index];
    uint64_t found;
    uint64_t slot = 0;
    /* A register that the unwinder knows to be lost misleads no one. */
    if (bks_cursor_get(cursor, number, &found) != BKS_OK)
        return true;
    (void)bks_cursor_location(cursor, number, &slot);
    uint64_t expected = caller->preserved[index];
    if (found != expected && slot && slot == caller->saved_at[index] && slot >= self->others_from)
        moves_add(&self->moves, index, expected, found);
    if (found != expected && moves_explain(&self->moves, index, expected, found))
        expected = caller->preserved[index] = found;
    caller->saved_at[index] = found == expected && slot >= self->sp ? slot : 0;
    return !differs(out, bks_register_name(bks_target_arch(self->view.target), number), expected,
                    found);
}

static bool step_agrees(judge *self, bks_cursor *cursor, dispute *out) {
    shadow_frame *caller = out->caller;
    if (caller->context)
        reload_context(self, caller);
    if (bks_cursor_step(cursor) != BKS_OK) {
        const char *detail;
        bks_stop stop = bks_cursor_stop(cursor, &detail, NULL);
        out->lacks_table = stop == BKS_STOP_NO_TABLE || stop == BKS_STOP_NO_MODULE;
        (void)snprintf(out->problem, sizeof out->problem,
                       "the caller's pc: expected 0x%" PRIx64 ", found none (%s)", caller->pc,
                       detail);
        return false;
    }
    if (differs(out, "pc", caller->pc, bks_cursor_pc(cursor)) ||
        differs(out, "sp", caller->sp, bks_cursor_sp(cursor)))
        return false;
    for (size_t i = 0; i < machine.preserved_count; i++)
        if (!register_agrees(self, cursor, i, out))
            return false;
    return true;
}

static bool all_agree(judge *self, const scope *watched, const shadow_stack *stack,
                      const bks_registers *registers, dispute *out) {
    bks_cursor cursor;
    bks_cursor_init(&cursor, self->view.target, registers, 0);
    size_t level = 0;
    for (; level < CHECKED_FRAMES; level++) {
        out->pc = bks_cursor_pc(&cursor);
        out->at_return_address = bks_cursor_at_return_address(&cursor);
        out->caller = shadow_caller(stack, level);
        out->lacks_table = false;
        if (!out->caller || !scope_holds(watched, out->pc - out->at_return_address))
            break;
        self->frames++;
        if (!step_agrees(self, &cursor, out))
            return false;
    }
    self->agreed_at = *registers;
    self->agreed_callers = level;
    return true;
}

/* A region's id, a module's start, or 0 for code in neither. */
static uint64_t owner_of(const judge *self, const dispute *found, bool *is_native) {
    bks_module module;
    *is_native = false;
    if (bks_target_find_module(self->view.target, found->pc - found->at_return_address, &module) !=
        BKS_OK)
        return 0;
    const bks_section *record = &module.sections[BKS_SECTION_REGION];
    *is_native = !(module.flags & BKS_MODULE_JIT);
    return record->data ? ((const bks_registry_region *)record->data)->id : module.start;
}

static finding *add_finding(judge *self, const dispute *found) {
    const bks_symbol *symbol = NULL;
    bks_symbolizer_retarget(self->symbolizer, self->view.process);
    (void)bks_symbolizer_find(self->symbolizer, found->pc - found->at_return_address, &symbol);
    bool is_native;
    uint64_t owner = owner_of(self, found, &is_native);
    bool is_wrong = !found->lacks_table || !is_native;
    return findings_add(&self->findings, found->pc, owner, symbol,
                        is_wrong ? found->problem : "no unwind table, so traces stop here",
                        is_wrong);
}

void judge_check(judge *self, const scope *watched, const shadow_stack *stack,
                 const bks_registers *registers, bool moved) {
    self->view.page_count = 0;
    if (moved)
        self->view.module_count = 0;
    if (self->is_stale)
        refresh(self);
    const shadow_frame *caller = shadow_caller(stack, 0);
    self->instructions += caller != NULL;
    self->sp = registers->value[machine.sp];
    self->others_from = caller && !moved ? caller->sp : self->sp;
    dispute found;
    if (all_agree(self, watched, stack, registers, &found))
        return;
    bool is_native;
    finding *item = findings_find(&self->findings, found.pc, owner_of(self, &found, &is_native));
    if (!item) {
        /* The program may have made its first registry, which no system call announces. */
        refresh(self);
        if (findings_count(&self->findings) == MOST_FINDINGS ||
            all_agree(self, watched, stack, registers, &found))
            return;
        item = add_finding(self, &found);
    }
    findings_charge(&found.caller->charges, item);
}

/* A loop would otherwise take the same trace at each pass. */
static bool is_first_visit(judge *self, const shadow_stack *stack) {
    const uint64_t *value = self->agreed_at.value;
    bool is_native;
    const uint64_t place[] = {value[machine.pc], value[machine.sp], shadow_caller(stack, 0)->pc,
                              owner_of(self, &(dispute){.pc = value[machine.pc]}, &is_native)};
    uint64_t hash = bks_hash_bytes(place, sizeof place);
    bool is_first = self->visits[hash % JUDGE_VISITS] != hash;
    self->visits[hash % JUDGE_VISITS] = hash;
    return is_first;
}

/* From inside, tables that only a file or a debugger's list holds are out of reach. A trace that
 * stops there and says so is right. */
static bool trace_agrees(const inside_trace *trace, const shadow_stack *stack, size_t callers,
                         dispute *out) {
    for (size_t level = 0; level < callers; level++) {
        out->caller = shadow_caller(stack, level);
        if ((int)level + 1 >= trace->count) {
            (void)snprintf(out->problem, sizeof out->problem,
                           "the caller's pc in bks_backtrace: expected 0x%" PRIx64
                           ", found none (%s)",
                           out->caller->pc, bks_stop_name(trace->stop));
            return trace->stop == BKS_STOP_NO_TABLE || trace->stop == BKS_STOP_NO_MODULE;
        }
        if (differs(out, "pc in bks_backtrace", out->caller->pc, trace->frames[level + 1]))
            return false;
        out->pc = out->caller->pc;
        out->at_return_address = !out->caller->context;
    }
    return true;
}

void judge_check_inside(judge *self, pid_t thread, const scope *watched,
                        const shadow_stack *stack) {
    dispute found = {.pc = self->agreed_at.value[machine.pc]};
    if (!self->agreed_callers || !inside_is_ready(&self->inside, self->view.target, found.pc) ||
        !is_first_visit(self, stack))
        return;
    inside_trace trace;
    detour_end end =
        inside_take_trace(&self->inside, thread, watched->syscall, &self->agreed_at, &trace);
    if (end == DETOUR_NOT_TAKEN)
        return;
    self->inside_traces++;
    if (end == DETOUR_FAULTED) {
        found.caller = shadow_caller(stack, 0);
        (void)snprintf(found.problem, sizeof found.problem, "bks_backtrace faulted at 0x%" PRIx64,
                       trace.fault);
    } else if (trace_agrees(&trace, stack, self->agreed_callers, &found)) {
        return;
    }
    bool is_native;
    finding *item = findings_find(&self->findings, found.pc, owner_of(self, &found, &is_native));
    if (item || findings_count(&self->findings) < MOST_FINDINGS)
        findings_charge(&found.caller->charges, item ? item : add_finding(self, &found));
}
