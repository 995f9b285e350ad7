#include "trace.h"

#include <stdlib.h>
#include <string.h>

#include "progress.h"

/* The threads of a small forged dump can all share one deep or endless stack. So what a thread has
 * beyond its own frames comes from a common stock, which grows with --max-frames. */
enum { OWN_FRAMES = 256, COMMON_FRAMES = 1 << 23, DEEPEST_THREADS = 8 };

static bool is_wanted(const trace_request *request, const bks_thread *thread) {
    for (size_t i = 0; i < CLI_COUNT(request->threads); i++) {
        const char *word = CLI_ITEMS(request->threads)[i];
        uint64_t id;
        if ((cli_parse_number(word, &id) && id == thread->id) ||
            (thread->name && strcmp(word, thread->name) == 0))
            return true;
    }
    return CLI_COUNT(request->threads) == 0;
}

static void walk(bks_target *target, const trace_request *request, uint64_t *stock, trace *t) {
    bks_writer frames = {0};
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, target, &t->thread, request->walk_flags);
    bool more = bks_cursor_stop(&cursor, NULL, NULL) != BKS_STOP_NO_REGISTERS;
    for (; more; more = bks_cursor_step(&cursor) == BKS_OK) {
        if (t->frame_count == request->max_frames) {
            t->stop = BKS_STOP_FRAME_LIMIT;
            return;
        }
        if (t->frame_count >= OWN_FRAMES && !*stock) {
            t->stop = BKS_STOP_FRAME_LIMIT;
            t->stop_detail = "the limit on the frames of all threads together is reached";
            return;
        }
        *stock -= t->frame_count >= OWN_FRAMES;
        trace_frame *frame = cli_append(&frames, sizeof *frame);
        t->frames = BKS_ITEMS(frames, trace_frame);
        t->frame_count++;
        *frame = (trace_frame){bks_cursor_pc(&cursor), NULL, bks_cursor_method(&cursor),
                               bks_cursor_at_return_address(&cursor), bks_cursor_guessed(&cursor)};
    }
    t->stop = bks_cursor_stop(&cursor, &t->stop_detail, &t->stop_address);
    t->has_outer_frame = bks_cursor_outer_frame(&cursor, &t->outer_pc, &t->outer_sp);
}

trace_set trace_collect(bks_target *target, const trace_request *request) {
    trace_set set = {.target = target};
    bks_writer traces = {0};
    size_t crashed = 0;
    uint64_t stock = request->max_frames < UINT64_MAX / DEEPEST_THREADS
                         ? request->max_frames * DEEPEST_THREADS
                         : UINT64_MAX;
    stock = bks_max(stock, COMMON_FRAMES);
    bks_thread thread = {.size = sizeof thread};
    bks_status status;
    for (size_t i = 0; (status = bks_target_thread(target, i, &thread)) == BKS_OK; i++) {
        if (!is_wanted(request, &thread))
            continue;
        cli_append(&traces, sizeof(trace));
        set.traces = BKS_ITEMS(traces, trace);
        size_t place = thread.flags & BKS_THREAD_CRASHED ? crashed++ : set.count;
        trace *t = &set.traces[place];
        memmove(t + 1, t, (set.count++ - place) * sizeof *t);
        *t = (trace){.thread = thread};
        walk(target, request, &stock, t);
        progress_report(NULL, "walking threads", i, 0);
    }
    if (status != BKS_END)
        cli_warn("the list of threads is incomplete: %s", bks_status_name(status));
    return set;
}

void trace_symbolize(trace_set *set, bks_symbolizer *symbolizer) {
    for (size_t i = 0; i < set->count; i++) {
        for (size_t j = 0; j < set->traces[i].frame_count; j++) {
            trace_frame *frame = &set->traces[i].frames[j];
            bks_status status = bks_symbolizer_find(
                symbolizer, frame->pc - frame->at_return_address, &frame->symbol);
            if (status != BKS_OK)
                exit(cli_fail("cannot read symbols: %s", bks_status_name(status)));
        }
        progress_report(NULL, "reading symbols", i + 1, set->count);
    }
}

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int compare_stacks(const trace *a, const trace *b) {
    int order = compare(a->frame_count, b->frame_count);
    for (size_t i = 0; !order && i < a->frame_count; i++)
        order = compare(a->frames[i].pc, b->frames[i].pc);
    return order ? order : compare(a->stop, b->stop);
}

static int by_stack_then_place(const void *a, const void *b) {
    const trace *x = *(trace *const *)a, *y = *(trace *const *)b;
    int order = compare_stacks(x, y);
    return order ? order : (x > y) - (x < y);
}

void trace_group(trace_set *set) {
    trace **sorted = cli_resize(NULL, set->count, sizeof(trace *));
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        if (!(set->traces[i].thread.flags & BKS_THREAD_CRASHED))
            sorted[count++] = &set->traces[i];
    qsort(sorted, count, sizeof(trace *), by_stack_then_place);
    for (size_t i = 1; i < count; i++) {
        if (compare_stacks(sorted[i - 1], sorted[i]) == 0) {
            sorted[i - 1]->twin = sorted[i];
            sorted[i]->is_twin = true;
        }
    }
    free(sorted);
}

void trace_free(trace_set *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->traces[i].frames);
    free(set->traces);
}

const bks_symbol *trace_symbol(const trace_set *set, const trace_frame *frame,
                               bks_symbol *storage) {
    if (frame->symbol)
        return frame->symbol;
    bks_module module;
    if (bks_target_find_module(set->target, frame->pc - frame->at_return_address, &module) !=
        BKS_OK)
        module = (bks_module){0};
    *storage = (bks_symbol){
        .module = module.name, .module_base = module.base, .jit = module.flags & BKS_MODULE_JIT};
    return storage;
}

const char *trace_signal_name(const bks_thread *thread) {
    /* The target's numbers, not the host's. Linux uses the same on both CPUs. */
    static const char *const signals[] = {
        NULL,        "SIGHUP",  "SIGINT",    "SIGQUIT", "SIGILL",   "SIGTRAP", "SIGABRT", "SIGBUS",
        "SIGFPE",    "SIGKILL", "SIGUSR1",   "SIGSEGV", "SIGUSR2",  "SIGPIPE", "SIGALRM", "SIGTERM",
        "SIGSTKFLT", "SIGCHLD", "SIGCONT",   "SIGSTOP", "SIGTSTP",  "SIGTTIN", "SIGTTOU", "SIGURG",
        "SIGXCPU",   "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO",   "SIGPWR",  "SIGSYS"};
    static const struct {
        uint32_t code;
        const char *name;
    } exceptions[] = {
        {0x80000003, "EXCEPTION_BREAKPOINT"},         {0xc0000005, "EXCEPTION_ACCESS_VIOLATION"},
        {0xc0000006, "EXCEPTION_IN_PAGE_ERROR"},      {0xc000001d, "EXCEPTION_ILLEGAL_INSTRUCTION"},
        {0xc0000094, "EXCEPTION_INT_DIVIDE_BY_ZERO"}, {0xc0000096, "EXCEPTION_PRIV_INSTRUCTION"},
        {0xc00000fd, "EXCEPTION_STACK_OVERFLOW"},     {0xc0000374, "STATUS_HEAP_CORRUPTION"},
        {0xc0000409, "STATUS_STACK_BUFFER_OVERRUN"}};
    for (size_t i = 0; i < BKS_COUNT(exceptions); i++)
        if (exceptions[i].code == thread->signal)
            return exceptions[i].name;
    return thread->signal < BKS_COUNT(signals) ? signals[thread->signal] : NULL;
}

const char *trace_module_label(const bks_symbol *symbol) {
    const char *label = symbol->module;
    /* A region's name is often its function's, in which a slash is no folder. */
    if (!label || (symbol->jit && *label != '/'))
        return label;
    const char *separator = strrchr(label, '/');
    if (!separator)
        separator = strrchr(label, '\\');
    return separator && separator[1] ? separator + 1 : label;
}
