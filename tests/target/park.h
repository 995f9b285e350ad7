/* How a test program's threads say what their stacks hold, and then hold still. */
#ifndef BKS_TESTS_TARGET_PARK_H
#define BKS_TESTS_TARGET_PARK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __has_include(<execinfo.h>)
#include <execinfo.h>
#define capture(frames, capacity) backtrace(frames, capacity)
#else
#define capture(frames, capacity) ((void)(frames), (void)(capacity), 0)
#endif

#define FRAME __attribute__((noinline, used))
#define INLINE inline __attribute__((always_inline))
/* After a call, keeps it from becoming a jump. */
#define STAY() __asm__ volatile("" ::: "memory")

/* Notes the return address, for the cases that backtrace() cannot judge. */
#define ENTER() (shadow[shadow_depth++] = __builtin_return_address(0))
static _Thread_local void *shadow[16];
static _Thread_local int shadow_depth;

enum { MOST_FRAMES = 48 };
static int backtrace_limit = MOST_FRAMES;
static int threads_to_come = 1;

/* Leaves the caller as the innermost frame. */
static INLINE long system_call(long number, long a, const void *b, long c) {
#if defined(__x86_64__)
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register const void *x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
#endif
}

/* The ID as the test sees it, from outside any pid namespace. */
static inline long outer_thread_id(void) {
    char link[64] = "";
    return readlink("/proc/thread-self", link, sizeof link - 1) > 0
               ? strtol(strrchr(link, '/') + 1, NULL, 10)
               : syscall(SYS_gettid);
}

/* "frames ID SHADOW... | BACKTRACE...", each innermost first and starting at our return address. */
static INLINE void announce(void) {
    void *frames[MOST_FRAMES];
    char line[1024];
    int count = capture(frames, backtrace_limit);
    long size = sprintf(line, "frames %ld", outer_thread_id());
    for (int i = shadow_depth; i-- > 0;)
        size += sprintf(line + size, " %p", shadow[i]);
    size += sprintf(line + size, " |");
    for (int i = 1; i < count; i++)
        size += sprintf(line + size, " %p", frames[i]);
    line[size++] = '\n';
    system_call(SYS_write, STDOUT_FILENO, line, size);
}

static INLINE void arrive(void) {
    if (__atomic_sub_fetch(&threads_to_come, 1, __ATOMIC_SEQ_CST) == 0)
        system_call(SYS_write, STDOUT_FILENO, "ready\n", 6);
}

/* Returns when the test sends a byte. */
static FRAME void park(void) {
    char byte;
    ENTER();
    announce();
    arrive();
    if (system_call(SYS_read, STDIN_FILENO, &byte, 1) != 1)
        _exit(0);
    shadow_depth--;
}

/* Yama lets only a parent trace, and the command is our sibling. */
static inline void allow_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

#endif
