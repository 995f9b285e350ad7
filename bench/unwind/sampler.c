/* Preloaded, it samples a program's first thread as a profiler does: a timer's handler walks the
 * stack once, with whatever the program has left in the CPU's caches. The unwinders take turns.
 *
 *   BENCH_SAMPLES        the file that gets a line for each sample: unwinder, cycles, frames
 *   BENCH_UNWINDER       "guess" for bks_backtrace_guess() as ours; "fp" to walk frame pointers
 *                        instead; or "compare" to walk with both at each signal, and give 1 for
 *                        cycles where an address differs, and 2 where libunwind's trace is shorter
 *   BENCH_SIGNAL_STACK   if set, the handler runs on a stack of its own */
#include <backstair/backtrace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "peers.h"

enum { CAPACITY = 256, MOST_SAMPLES = 1 << 18, PERIOD_NS = 500000, SIGNAL_STACK_SIZE = 1 << 17 };

enum { DIFFERENT = 1, SHORTER = 2 };

typedef struct sample {
    uint32_t cycles;
    uint16_t frames, unwinder;
} sample;

static struct {
    walk_function walks[2];
    bool is_comparing;
    size_t count;
    sample samples[MOST_SAMPLES];
} taken;
static timer_t timer;
static pid_t sampled;

/* Where the code has no table, libunwind goes on by guessing and bks_backtrace() stops. */
static sample compare(void) {
    void *ours[CAPACITY];
    void *theirs[CAPACITY];
    int count = bks_backtrace(ours, CAPACITY);
    int their_count = walk_unw_backtrace(theirs, CAPACITY);
    int shared = count < their_count ? count : their_count;
    if (memcmp((void *)(ours + 1), (void *)(theirs + 1), (size_t)(shared - 1) * sizeof *ours) != 0)
        return (sample){DIFFERENT, (uint16_t)count, 0};
    return (sample){their_count < count ? SHORTER : 0, (uint16_t)count, 0};
}

static int walk_guessing(void **frames, int capacity) {
    return bks_backtrace_guess(NULL, frames, NULL, capacity, NULL);
}

static uint64_t cycles(void) {
    _mm_lfence();
    uint64_t now = __rdtsc();
    _mm_lfence();
    return now;
}

static void take_sample(int signal) {
    (void)signal;
    if (taken.count == MOST_SAMPLES)
        return;
    if (taken.is_comparing) {
        taken.samples[taken.count++] = compare();
        return;
    }
    void *frames[CAPACITY];
    size_t turn = taken.count % 2;
    walk_function walk = taken.walks[turn];
    uint64_t start = cycles();
    int count = walk(frames, CAPACITY);
    uint64_t spent = cycles() - start;
    taken.samples[taken.count++] = (sample){(uint32_t)spent, (uint16_t)count, (uint16_t)turn};
}

__attribute__((constructor)) static void start(void) {
    static char signal_stack[SIGNAL_STACK_SIZE];
    const char *name = getenv("BENCH_UNWINDER");
    bool by_chain = name && !strcmp(name, "fp");
    taken.is_comparing = name && !strcmp(name, "compare");
    taken.walks[0] = by_chain ? walk_frame_pointers : bks_backtrace;
    if (name && !strcmp(name, "guess"))
        taken.walks[0] = walk_guessing;
    taken.walks[1] = by_chain ? walk_nothing : walk_unw_backtrace;
    memset(taken.samples, 0, sizeof taken.samples); /* so that no handler waits for a page */
    struct sigaction action = {.sa_handler = take_sample, .sa_flags = SA_RESTART};
    if (getenv("BENCH_SIGNAL_STACK")) {
        action.sa_flags |= SA_ONSTACK;
        sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    }
    /* node resets the handlers of the ordinary signals. */
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN + 1};
    event._sigev_un._tid = sampled = getpid();
    const struct itimerspec period = {{0, PERIOD_NS}, {0, PERIOD_NS}};
    if (sigaction(event.sigev_signo, &action, NULL) ||
        timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &period, NULL))
        abort();
}

__attribute__((destructor)) static void report(void) {
    const char *path = getenv("BENCH_SAMPLES");
    if (getpid() != sampled || timer_delete(timer) || !path)
        return;
    FILE *out = fopen(path, "w");
    for (const sample *s = taken.samples; out && s < taken.samples + taken.count; s++)
        (void)fprintf(out, "%u %u %u\n", s->unwinder, s->cycles, s->frames);
    if (!out || fclose(out))
        abort();
}
