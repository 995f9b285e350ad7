/* bks_backtrace(): the fast path for as long as it goes, and the cursor for the steps between. */
#include "self/dead_end.h"
#include "self/self.h"

/* Where a trace starts: at the public function's caller, or else within that function. */
#if defined(BKS_CAPTURE_CALLER)
#define CAPTURE BKS_CAPTURE_CALLER
enum { STARTS_AT_CALLER = true };
#elif defined(BKS_CAPTURE)
#define CAPTURE BKS_CAPTURE
enum { STARTS_AT_CALLER = false };
#else
#define CAPTURE(pc, sp, fp) ((pc) = (fp) = 0, (sp) = bks_os_stack_pointer())
enum { STARTS_AT_CALLER = false };
#endif

/* Appends the callers of the cursor's frame. */
static bks_stop collect(bks_cursor *cursor, bks_trace *trace) {
    while (bks_cursor_step(cursor) == BKS_OK) {
        if (trace->next == trace->end)
            return BKS_STOP_FRAME_LIMIT;
        *trace->next++ = bks_pointer(bks_cursor_pc(cursor));
    }
    return bks_cursor_stop(cursor, NULL, NULL);
}

/* The rare row needs a register that a trace does not follow. The walk then starts again with all
 * of them, from `context` or else from the caller of the frame that holds `own_sp`. */
BKS_NOINLINE static bks_stop walk_in_full(bks_trace *trace, const void *context, uint64_t own_sp) {
    bks_cursor cursor;
    if (context) {
        bks_cursor_init_context(&cursor, context, 0);
        return collect(&cursor, trace);
    }
    bks_cursor_init_here(&cursor, 0);
    while (bks_cursor_sp(&cursor) <= own_sp)
        if (bks_cursor_step(&cursor) != BKS_OK)
            return bks_cursor_stop(&cursor, NULL, NULL);
    *trace->next++ = bks_pointer(bks_cursor_pc(&cursor));
    return collect(&cursor, trace);
}

/* One step by the cursor, which fills the cache and has the last word on anything unusual. */
BKS_NOINLINE static bks_stop step_slowly(bks_trace *trace) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    bks_walker walker;
    bks_walker_init(&walker, bks_target_self(),
                    trace->at_return_address ? BKS_WALK_RETURN_ADDRESS : 0);
    walker.window = trace->window;
    walker.stamps = trace->stamps;
    walker.progress.stack_switches = trace->stack_switches;
    bks_frame_state *frame = &walker.frame;
    frame->pc = trace->pc;
    frame->sp = trace->sp;
    bks_frame_set_value(frame, cpu->pc, trace->pc);
    bks_frame_set_value(frame, cpu->sp, trace->sp);
    if (trace->fp_address == bks_address(&trace->fp))
        bks_frame_set_value(frame, cpu->fp, trace->fp);
    else if (trace->fp_address)
        bks_frame_set_address(frame, cpu->fp, trace->fp_address);
    /* An interrupted leaf may have its return address in the link register. */
    if (!BKS_HOST_CALL_PUSHES && !trace->at_return_address && trace->context)
        bks_frame_set_address(frame, cpu->return_slot,
                              bks_os_context_slot(trace->context, cpu->return_slot));

    bool has_moved = bks_walker_step_cached(&walker) || bks_walker_step_uncached(&walker) == BKS_OK;
    /* Only all of the registers can tell frames of no size from a loop. */
    if (walker.progress.level_sp)
        return BKS_STOP_UNKNOWN_REGISTER;
    if (!has_moved)
        return (bks_stop)walker.stop;
    if (trace->next == trace->end)
        return BKS_STOP_FRAME_LIMIT;
    *trace->next++ = bks_pointer(frame->pc);
    trace->pc = frame->pc;
    trace->sp = frame->sp;
    trace->at_return_address = walker.at_return_address;
    trace->context = NULL;
    trace->stack_switches = walker.progress.stack_switches;
    trace->window = walker.window;
    trace->stamps = walker.stamps;
    bks_fault ignored;
    bool has_fp = bks_walker_get(&walker, frame, cpu->fp, &trace->fp, &ignored) == BKS_OK;
    trace->fp_address = has_fp ? bks_address(&trace->fp) : 0;
    return BKS_STOP_NONE;
}

static bool load(bks_trace *trace, uint64_t address, uint64_t *value) {
    if (!bks_window_reach(&trace->window, address))
        return bks_os_guarded_read(address, value, sizeof *value) == BKS_OK;
    *value = bks_window_load(address);
    return true;
}

/* Moves to the frame that `context` holds, and appends its PC. There must be room. */
static bool enter_context(bks_trace *trace, const void *context) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    uint64_t pc;
    uint64_t sp;
    uint64_t fp;
    if (!load(trace, bks_os_context_slot(context, cpu->fp), &fp) ||
        !load(trace, bks_os_context_slot(context, cpu->sp), &sp) ||
        !load(trace, bks_os_context_slot(context, cpu->pc), &pc))
        return false;
    bks_window_remember(trace->window);
    trace->pc = pc;
    trace->sp = sp;
    trace->fp = fp;
    trace->fp_address = bks_address(&trace->fp);
    trace->at_return_address = false;
    trace->context = context;
    *trace->next++ = bks_pointer(pc);
    return true;
}

/* Every profiler's walk begins with this frame, whose table is a page of expressions. */
static bool cross_signal_frame(bks_trace *trace) {
    enum { FEW = 8 }; /* beyond these the cursor decides, since a damaged frame may loop */
    if (trace->next == trace->end || trace->stack_switches >= FEW ||
        !enter_context(trace, bks_pointer(trace->sp + BKS_HOST_CPU.signal_context)))
        return false;
    trace->stack_switches++;
    return true;
}

/* The last place whose walk soon met a signal frame. Its next walk will likely do so too, and the
 * few frames of a handler are not worth a record or a lookahead. */
static bks_atomic_word handler_site BKS_RESIDENT;
enum { HANDLER_FRAMES = 8 };

static void note_site(uint64_t site) {
    if (atomic_load_explicit(&handler_site, memory_order_relaxed) != site)
        atomic_store_explicit(&handler_site, site, memory_order_relaxed);
}

static bool is_sigreturn(bks_cached_rule rule) { return bks_cached_is(rule, BKS_CACHED_SIGRETURN); }

static bks_cached_rule first_run(bks_trace *trace) {
    if (BKS_UNLIKELY(atomic_load_explicit(&handler_site, memory_order_relaxed) == trace->pc) &&
        !trace->context) {
        bks_cached_rule rule = bks_trace_run_briefly(trace, HANDLER_FRAMES);
        if (is_sigreturn(rule))
            return rule;
        note_site(0);
    }
    return bks_trace_run(trace);
}

static bks_stop follow(bks_trace *trace) {
    const uint64_t site = trace->pc;
    void **const first = trace->next;
    for (bks_cached_rule rule = first_run(trace);; rule = bks_trace_run(trace)) {
        if (rule == BKS_TRACE_FULL)
            return BKS_STOP_FRAME_LIMIT;
        if (rule == BKS_TRACE_NULL_RETURN || (!trace->pc && trace->at_return_address)) {
            trace->next -= rule != BKS_TRACE_NULL_RETURN; /* a step appends even a zero */
            return BKS_HOST_IS_WINDOWS ? BKS_STOP_END_OF_STACK : BKS_STOP_NULL_RETURN;
        }
        if (bks_cached_is(rule, BKS_CACHED_OUTERMOST))
            return BKS_STOP_END_OF_STACK;
        if (is_sigreturn(rule) && !trace->is_sample && trace->next - first <= HANDLER_FRAMES)
            note_site(site);
        if (is_sigreturn(rule) && cross_signal_frame(trace))
            continue;
        bks_stop stop = bks_step_unless_dead_end(trace, rule, step_slowly);
        if (stop != BKS_STOP_NONE)
            return stop;
    }
}

/* The trace arrives with the captured registers. */
BKS_NOINLINE static int walk(bks_trace *trace, const void *context, void **frames, int capacity,
                             bks_stop *stop) {
    bks_stop reason = BKS_STOP_FRAME_LIMIT;
    trace->next = frames;
    if (capacity > 0) {
        uint64_t own_sp = STARTS_AT_CALLER ? trace->sp - sizeof(void *) : trace->sp;
        trace->end = frames + capacity;
        trace->fp_address = bks_address(&trace->fp);
        trace->at_return_address = true;
        trace->is_sample = false;
        trace->context = NULL;
        trace->stack_switches = 0;
        trace->window = bks_window_at(own_sp);
        bks_stamps_init(&trace->stamps);
        if (STARTS_AT_CALLER && !context)
            *trace->next++ = bks_pointer(trace->pc);
        if (context && !enter_context(trace, context))
            reason = BKS_STOP_NO_REGISTERS;
        else
            reason = trace->pc || context ? follow(trace) : BKS_STOP_UNKNOWN_REGISTER;
        if (reason == BKS_STOP_UNKNOWN_REGISTER) {
            trace->next = context ? frames + 1 : frames;
            reason = walk_in_full(trace, context, own_sp);
        }
    }
    if (stop)
        *stop = reason;
    return capacity > 0 ? (int)(trace->next - frames) : 0;
}

BKS_NOINLINE int bks_backtrace_from(const void *context, void **frames, int capacity,
                                    bks_stop *stop) {
    bks_trace trace;
    CAPTURE(trace.pc, trace.sp, trace.fp);
    return walk(&trace, context, frames, capacity, stop);
}

BKS_NOINLINE int bks_backtrace(void **frames, int capacity) {
    bks_trace trace;
    CAPTURE(trace.pc, trace.sp, trace.fp);
    return walk(&trace, NULL, frames, capacity, NULL);
}
