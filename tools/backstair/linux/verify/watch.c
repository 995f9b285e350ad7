#include "watch.h"

#include "tracee.h"

/* A frame that seems larger than this is on another stack. */
enum { LARGEST_FRAME = 1 << 24 };

static uint64_t return_address(pid_t thread, const bks_registers *registers) {
    uint64_t address = 0;
    if (machine.link >= 0)
        return registers->value[machine.link];
    (void)tracee_read(thread, registers->value[machine.sp], &address, sizeof address);
    return address;
}

static void push_call(watch *self, pid_t thread, const bks_registers *registers) {
    uint64_t pc = return_address(thread, registers);
    /* A call to the next instruction is a way to read the PC. */
    if (pc != registers->value[machine.pc] || !machine.call_push)
        (void)shadow_push(&self->stack, pc, registers->value[machine.sp] + machine.call_push,
                          registers);
}

static void enter_handler(watch *self, pid_t thread, const bks_registers *registers) {
    self->stack.adrift |= !self->in_scope;
    shadow_frame *interrupted = shadow_push(&self->stack, self->pc, self->sp, registers);
    interrupted->context = registers->value[machine.sp] + machine.handler_context;
    push_call(self, thread, registers);
}

/* A landing pad, or the PC that a handler chose, is not where the call would have returned. */
static void land(watch *self, uint64_t pc, uint64_t sp) {
    if (!shadow_resume(&self->stack, pc, sp) && !shadow_resume(&self->stack, 0, sp))
        self->stack.adrift = true;
}

static bool has_left(const shadow_frame *caller, uint64_t sp) {
    return caller->sp - (sp + machine.call_push) > LARGEST_FRAME;
}

static void follow_instruction(watch *self, pid_t thread, const bks_registers *registers) {
    uint64_t pc = registers->value[machine.pc];
    uint64_t sp = registers->value[machine.sp];
    shadow_frame *caller = shadow_caller(&self->stack, 0);
    if (self->next == INSTRUCTION_CALL) {
        push_call(self, thread, registers);
    } else if (self->next != INSTRUCTION_RETURN && self->next != INSTRUCTION_INDIRECT_JUMP) {
        return;
    } else if (caller && caller->pc == pc && sp - caller->sp <= UINT16_MAX) { /* ret $n pops more */
        shadow_pop(&self->stack);
    } else if (self->next == INSTRUCTION_RETURN || (caller && has_left(caller, sp))) {
        if (caller)
            findings_excuse(&caller->charges);
        land(self, pc, sp);
    }
}

static void enter_scope(watch *self, pid_t thread, const bks_registers *registers) {
    uint64_t pc = registers->value[machine.pc];
    uint64_t sp = registers->value[machine.sp];
    if (shadow_resume(&self->stack, pc, sp))
        return;
    if (!machine_at_entry(registers)) {
        land(self, 0, sp);
        return;
    }
    /* A watched call may come back in through a trampoline that is not. */
    const shadow_frame *caller = shadow_caller(&self->stack, 0);
    if (caller && caller->pc == return_address(thread, registers) &&
        caller->sp == sp + machine.call_push)
        shadow_pop(&self->stack);
    else
        self->stack.adrift = true;
    push_call(self, thread, registers);
}

/* A callee that was watched has answered for any such change already. */
static void note_moves(watch *self, judge *checker, const bks_registers *registers) {
    shadow_frame *call = &self->stack.popped;
    for (size_t i = 0; i < machine.preserved_count && !call->context; i++) {
        uint64_t now = registers->value[machine.preserved[i]];
        if (call->pc == registers->value[machine.pc] && call->preserved[i] != now)
            moves_add(&checker->moves, i, call->preserved[i], now);
    }
    call->pc = 0;
}

void watch_observe(watch *self, pid_t thread, arrival how, judge *checker, const scope *watched) {
    bks_registers registers;
    if (!tracee_registers(thread, &registers))
        return;
    uint64_t pc = registers.value[machine.pc];
    uint64_t sp = registers.value[machine.sp];
    bool in_scope = scope_holds(watched, pc);
    if (how == ARRIVED_BY_STEP && pc == self->pc && sp == self->sp && in_scope == self->in_scope)
        return;

    if (how == ARRIVED_IN_HANDLER) {
        if (in_scope || self->in_scope)
            enter_handler(self, thread, &registers);
    } else if (how == ARRIVED_FROM_HANDLER) {
        if (in_scope)
            land(self, pc, sp);
    } else if (self->in_scope) {
        follow_instruction(self, thread, &registers);
    } else if (in_scope && self->pc) { /* nothing called a thread's first instruction */
        enter_scope(self, thread, &registers);
    }
    note_moves(self, checker, &registers);
    bool moved = how != ARRIVED_BY_STEP || !self->in_scope || self->next != INSTRUCTION_OTHER;
    self->pc = pc;
    self->sp = sp;
    self->in_scope = in_scope;
    uint8_t code[INSTRUCTION_BYTES] = {0};
    (void)tracee_read(thread, pc, code, sizeof code);
    self->next = machine_classify(code);
    if (in_scope && !watched->is_closed)
        judge_check(checker, watched, &self->stack, &registers, moved);
}

void watch_catch_up(const watch *self, pid_t thread, judge *checker, const scope *watched) {
    bks_registers registers;
    if (tracee_registers(thread, &registers))
        judge_check(checker, watched, &self->stack, &registers, true);
}
