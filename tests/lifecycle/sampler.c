/* Preloaded into any program, this walks its first thread 5,000 times a second, and at the exit
 * counts how the walks ended. */
#include <backstair/backtrace.h>
#include <backstair/unwind.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { MOST_FRAMES = 256, STOPS = 32, INTERVAL = 200000 };
static unsigned long ends[STOPS];
static timer_t timer;

static void sample(int number __attribute__((unused)), siginfo_t *info __attribute__((unused)),
                   void *context) {
    void *frames[MOST_FRAMES];
    bks_stop stop;
    (void)bks_backtrace(frames, MOST_FRAMES);
    (void)bks_backtrace_from(context, frames, MOST_FRAMES, &stop);
    ends[stop % STOPS]++;
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, BKS_WALK_GUESS);
    for (int i = 0; i < MOST_FRAMES && bks_cursor_step(&cursor) == BKS_OK; i++) {
    }
    /* A fixed period would leave a slow machine no time between samples. */
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, INTERVAL}}, NULL);
}

/* node resets the action of every signal below the real-time ones. */
__attribute__((constructor)) static void start(void) {
    const struct sigaction action = {.sa_sigaction = sample, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMAX - 1};
    event._sigev_un._tid = gettid();
    if (sigaction(event.sigev_signo, &action, NULL) ||
        timer_create(CLOCK_MONOTONIC, &event, &timer) || raise(event.sigev_signo))
        _exit(2);
}

__attribute__((destructor)) static void finish(void) {
    timer_delete(timer);
    for (int stop = 0; stop < STOPS; stop++)
        if (ends[stop])
            (void)fprintf(stderr, "sampled: %lu %s\n", ends[stop], bks_stop_name((bks_stop)stop));
}
