/* Walks from beneath a chain of foreign functions, and holds the result against what was called. */
#ifndef BKS_TESTS_SPACE_FOREIGN_WALK_H
#define BKS_TESTS_SPACE_FOREIGN_WALK_H

#include <backstair/unwind.h>
#include <stdio.h>
#include <unistd.h>

#include "support/foreign.h"

#define CHECK(claim)                                                                               \
    ((claim) ? (void)0                                                                             \
             : ((void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #claim), exit(1)))

/* clang's UBSan looks for a signature before each function that is called through a pointer. */
#ifdef __clang__
#define NO_CALL_CHECK __attribute__((no_sanitize("function")))
#else
#define NO_CALL_CHECK
#endif

enum { DEEPEST = 40, CAPACITY = 96 };

typedef struct trace {
    void *frames[CAPACITY];
    int count;
    bks_stop stop;
} trace;

/* From the innermost foreign frame on. That of run_chain() itself is NULL. */
static _Thread_local trace expected;
static _Thread_local int chain_depth;

/* Calls functions[0], which calls the next, and so on to `innermost`. */
NO_CALL_CHECK __attribute__((noinline)) static void run_chain(const foreign_function *functions,
                                                              int depth, foreign_relay innermost) {
    void *list[DEEPEST + 1];
    expected.count = depth + bks_backtrace(expected.frames + depth, CAPACITY - depth);
    expected.frames[depth] = NULL;
    for (int i = 0; i < depth; i++) {
        list[i] = functions[i].code;
        expected.frames[depth - 1 - i] = functions[i].code + FOREIGN_RETURN;
    }
    chain_depth = depth;
    list[depth] = (void *)innermost;
    ((foreign_relay)list[0])(list + 1);
    __asm__ volatile("" ::: "memory");
}

static inline bool is_whole(const trace *found) {
    int extra = found->count - expected.count;
    for (int i = 0; extra >= 0 && i < expected.count; i++)
        if (expected.frames[i] && expected.frames[i] != found->frames[extra + i])
            return false;
    return extra >= 0 && found->stop == BKS_STOP_END_OF_STACK;
}

static inline bool stops_at_chain(const trace *found) {
    return (found->stop == BKS_STOP_NO_MODULE || found->stop == BKS_STOP_NO_TABLE) &&
           found->frames[found->count - 1] == expected.frames[0];
}

static inline trace take_trace(void) {
    trace found;
    found.count = bks_backtrace_from(NULL, found.frames, CAPACITY, &found.stop);
    return found;
}

static inline trace take_by_cursor(void) {
    trace found = {.count = 0};
    bks_cursor cursor;
    CHECK(bks_cursor_init_here(&cursor, 0) == BKS_OK);
    while (found.count < CAPACITY && bks_cursor_step(&cursor) == BKS_OK)
        found.frames[found.count++] = (void *)(uintptr_t)bks_cursor_pc(&cursor);
    found.stop = bks_cursor_stop(&cursor, NULL, NULL);
    return found;
}

/* Often enough for the cache and the thread's last stack to serve. */
static inline void expect(bool (*holds)(const trace *)) {
    for (int i = 0; i < 4; i++) {
        const trace found = i == 2 ? take_by_cursor() : take_trace();
        CHECK(holds(&found));
    }
}

static inline void expect_whole(void *const *rest) {
    (void)rest;
    expect(is_whole);
}

static inline void expect_stop(void *const *rest) {
    (void)rest;
    expect(stops_at_chain);
}

/* For a reader outside: prints the chain's return addresses, and waits. */
static inline void park(void *const *rest) {
    (void)rest;
    printf("ready");
    for (int i = 0; i < chain_depth; i++)
        printf(" %p", expected.frames[i]);
    printf("\n");
    CHECK(fflush(stdout) == 0);
    for (char byte; read(STDIN_FILENO, &byte, 1) == 1;)
        continue;
}

#endif
