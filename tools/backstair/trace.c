#include "trace.h"

#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "story.h"

/* The threads of a small forged dump can all share one deep or endless stack. So what a thread has
 * beyond its own frames comes from a common stock, which grows with --max-frames. */
enum { OWN_FRAMES = 256, COMMON_FRAMES = 1 << 23, DEEPEST_THREADS = 8 };

static bool is_wanted(const trace_request *request, const bks_thread *thread) {
    if (request->only_running && !trace_is_running(thread))
        return false;
    for (size_t i = 0; i < CLI_COUNT(request->threads); i++) {
        const char *word = CLI_ITEMS(request->threads)[i];
        uint64_t id;
        if ((cli_parse_number(word, &id) && id == thread->id) ||
            (thread->name && strcmp(word, thread->name) == 0))
            return true;
    }
    return CLI_COUNT(request->threads) == 0;
}

/* Adds to `frames`, which are the trace's. */
static void walk(bks_target *target, const bks_thread *thread, const trace_request *request,
                 uint64_t *stock, bks_writer *frames, trace *t) {
    bool follows_guess = t->frame_count && t->frames[t->frame_count - 1].guessed;
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, target, thread, request->walk_flags);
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
        trace_frame *frame = cli_append(frames, sizeof *frame);
        t->frames = BKS_ITEMS(*frames, trace_frame);
        t->frame_count++;
        *frame = (trace_frame){.pc = bks_cursor_pc(&cursor),
                               .method = bks_cursor_method(&cursor),
                               .at_return_address = bks_cursor_at_return_address(&cursor),
                               .guessed = follows_guess || bks_cursor_guessed(&cursor),
                               .process = t->process,
                               .boundary = story_find_boundary(&cursor)};
    }
    t->stop = bks_cursor_stop(&cursor, &t->stop_detail, &t->stop_address);
    if (!t->process)
        t->has_outer_frame = bks_cursor_outer_frame(&cursor, &t->outer_pc, &t->outer_sp);
}

/* Only a whole trace goes on, since frames after a gap would hide it. */
static void walk_user_mode(bks_target *kernel, const trace_request *request, uint64_t *stock,
                           bks_writer *frames, trace *t) {
    bks_thread thread = {.size = sizeof thread};
    bks_error error;
    bks_status status =
        bks_target_find_process(kernel, t->thread.handle, &t->process, &thread, &error);
    if (status == BKS_ERROR_NOT_FOUND)
        return;
    if (status != BKS_OK) {
        /* That passes, and many samples of a busy guest would each add a warning. */
        bool is_in_exec = status == BKS_ERROR_UNAVAILABLE;
        if (!is_in_exec)
            bks_target_warn(kernel, error.message);
        t->stop = status == BKS_ERROR_NOT_IN_DUMP ? BKS_STOP_NOT_IN_DUMP : BKS_STOP_NO_REGISTERS;
        t->stop_detail = is_in_exec ? "the task is in the middle of an exec"
                                    : "the task's process cannot be read";
        t->stop_address = 0;
        return;
    }
    /* A CPU that was in user mode has given the first user frame already. */
    if (t->frame_count == 1 && t->has_outer_frame && t->frames->pc == t->outer_pc)
        t->frame_count = frames->size = 0;
    walk(t->process, &thread, request, stock, frames, t);
}

trace_set trace_collect(bks_target *target, const trace_request *request) {
    trace_set set = {.target = target, .is_quiet = request->is_quiet};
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
        bks_writer frames = {0};
        walk(target, &thread, request, &stock, &frames, t);
        if (request->enters_user_mode && t->stop == BKS_STOP_END_OF_STACK)
            walk_user_mode(target, request, &stock, &frames, t);
        if (!set.is_quiet)
            progress_report(NULL, "walking threads", i, 0);
    }
    if (status != BKS_END)
        cli_warn("the list of threads is incomplete: %s", bks_status_name(status));
    return set;
}

const bks_symbol *trace_find_symbol(bks_symbolizer *symbolizer, uint64_t address) {
    const bks_symbol *symbol;
    bks_status status = bks_symbolizer_find(symbolizer, address, &symbol);
    if (status != BKS_OK)
        exit(cli_fail("cannot read symbols: %s", bks_status_name(status)));
    return symbol;
}

void trace_symbolize(trace_set *set, bks_symbolizer *symbolizer) {
    for (size_t i = 0; i < set->count; i++) {
        for (size_t j = 0; j < set->traces[i].frame_count; j++) {
            trace_frame *frame = &set->traces[i].frames[j];
            if (!frame->process)
                frame->symbol = trace_find_symbol(symbolizer, frame->pc - frame->at_return_address);
        }
        if (!set->is_quiet)
            progress_report(NULL, "reading symbols", i + 1, set->count);
    }
}

static int compare_texts(const char *a, const char *b) { return strcmp(a ? a : "", b ? b : ""); }

/* Two processes may have different code at one address. */
static int compare_frames(const trace_frame *a, const trace_frame *b) {
    int order = bks_compare(a->pc, b->pc);
    if (order || a->process == b->process || !a->symbol || !b->symbol)
        return order;
    order = compare_texts(a->symbol->function, b->symbol->function);
    return order ? order : compare_texts(a->symbol->module, b->symbol->module);
}

static int compare_stacks(const trace *a, const trace *b) {
    int order = bks_compare(a->frame_count, b->frame_count);
    for (size_t i = 0; !order && i < a->frame_count; i++)
        order = compare_frames(&a->frames[i], &b->frames[i]);
    return order ? order : bks_compare(a->stop, b->stop);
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
    for (size_t i = 0; i < set->count; i++) {
        for (size_t j = 0; j < set->traces[i].frame_count; j++)
            free(set->traces[i].frames[j].boundary);
        free(set->traces[i].frames);
    }
    free(set->traces);
    bks_scratch_deinit(&set->names);
}

const bks_symbol *trace_symbol(const trace_set *set, const trace_frame *frame,
                               bks_symbol *storage) {
    if (frame->symbol)
        return frame->symbol;
    bks_module module;
    bks_target *target = frame->process ? frame->process : set->target;
    if (bks_target_find_module(target, frame->pc - frame->at_return_address, &module) != BKS_OK)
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
    return thread->signal < BKS_COUNT(signals) ? signals[thread->signal]
                                               : exception_name(thread->signal);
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
