/* What the programs here need to run alike on Linux and under Wine. */
#ifndef BKS_TESTS_ROOTS_PROGRAM_H
#define BKS_TESTS_ROOTS_PROGRAM_H

#include <backstair/patch.h>
#include <backstair/roots.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

static bks_error error;

static inline void expect_at(bool holds, const char *file, int line, const char *text) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line, text,
                  error.message);
    (void)fflush(NULL);
    _Exit(1);
}

#define EXPECT(...) expect_at((__VA_ARGS__), __FILE__, __LINE__, #__VA_ARGS__)
#define EXPECT_OK(call) EXPECT((call) == BKS_OK)
#define EXPECT_ERROR(call, status, part) EXPECT((call) == (status) && strstr(error.message, part))
#define CODE(function) ((void *)(uintptr_t)(function))

typedef struct named_case {
    const char *name;
    void (*run)(void);
} named_case;

/* Runs them all, or those that the arguments name. */
static inline int run_cases(const named_case *cases, size_t count, char **arguments) {
    for (const named_case *c = cases; c < cases + count; c++) {
        bool wanted = !arguments[1];
        for (char **name = arguments + 1; *name; name++)
            wanted |= strcmp(*name, c->name) == 0;
        if (wanted) {
            c->run();
            printf("%s passed\n", c->name);
            (void)fflush(stdout);
        }
    }
    return 0;
}

#ifdef _MSC_VER /* whose runtime lacks what the builtin reads */
#define has_avx() (GetEnabledXStateFeatures() & XSTATE_MASK_GSSE)
#else
#define has_avx() __builtin_cpu_supports("avx")
#endif

#ifdef _WIN32
#include <windows.h>

typedef HANDLE thread;

static inline DWORD WINAPI enter_thread(void *run) {
    ((void (*)(void))(uintptr_t)run)();
    return 0;
}

static inline thread start_thread(void (*run)(void)) {
    return CreateThread(NULL, 0, enter_thread, CODE(run), 0, NULL);
}

static inline void join_thread(thread t) { WaitForSingleObject(t, INFINITE); }
static inline void pause_briefly(void) { Sleep(1); }
#else
#include <pthread.h>
#include <unistd.h>

typedef pthread_t thread;

static inline void *enter_thread(void *run) {
    ((void (*)(void))(uintptr_t)run)();
    return NULL;
}

static inline thread start_thread(void (*run)(void)) {
    thread t;
    EXPECT(pthread_create(&t, NULL, enter_thread, CODE(run)) == 0);
    return t;
}

static inline void join_thread(thread t) { pthread_join(t, NULL); }
static inline void pause_briefly(void) { usleep(200); }
#endif

#endif
