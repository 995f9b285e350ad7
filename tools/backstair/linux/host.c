#include "host.h"

#include <signal.h>
#include <stdio_ext.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "../cli.h"

/* Dumps and modules are mapped, and too large to copy. */
static void report_lost_page(int number, siginfo_t *info, void *context) {
    static const char message[] =
        "backstair: a file was truncated, or its disk failed, while it was being read\n";
    (void)context;
    if (info->si_code == BUS_ADRERR && write(STDERR_FILENO, message, sizeof message - 1) > 0)
        _exit(EXIT_BAD_INPUT);
    raise(number);
}

char **host_start(char **arguments) {
    struct sigaction action = {.sa_sigaction = report_lost_page,
                               .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND)};
    /* A program that we start inherits a signal that is ignored, but not one that is caught. */
    if (signal(SIGBUS, SIG_IGN) != SIG_IGN)
        sigaction(SIGBUS, &action, NULL);
    /* One thread prints, in many small pieces. */
    __fsetlocking(stdout, FSETLOCKING_BYCALLER);
    return arguments;
}

bool host_is_terminal(FILE *stream) { return isatty(fileno(stream)); }

bool host_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

uint64_t host_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void host_sleep(uint64_t milliseconds) {
    struct timespec time = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000};
    nanosleep(&time, NULL);
}

static volatile sig_atomic_t interrupted;

/* timeout(1) sends its signal twice, so one that follows at once is not a second request. */
static void note_interrupt(int number) {
    enum { SAME_REQUEST_MS = 1000 };
    static volatile uint64_t first;
    if (!interrupted)
        first = host_milliseconds();
    interrupted = number;
    if (host_milliseconds() - first < SAME_REQUEST_MS)
        return;
    signal(number, SIG_DFL);
    raise(number);
}

void host_catch_interrupt(void) {
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
}

bool host_was_interrupted(void) { return interrupted; }
