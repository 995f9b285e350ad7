/* Assertions and named cases for the programs that run under Wine, where there is no cmocka. */
#ifndef BKS_TESTS_WINDOWS_CHECK_H
#define BKS_TESTS_WINDOWS_CHECK_H

#include <backstair/base.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#define FAIL(...)                                                                                  \
    ((void)fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), (void)fprintf(stderr, __VA_ARGS__),     \
     (void)fflush(NULL), _Exit(1))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false\n", #condition))
#define CHECK_EQUAL(a, b)                                                                          \
    do {                                                                                           \
        const uint64_t left_ = (uint64_t)(a), right_ = (uint64_t)(b);                              \
        if (left_ != right_)                                                                       \
            FAIL("%s is 0x%" PRIx64 ", not 0x%" PRIx64 "\n", #a, left_, right_);                   \
    } while (0)
/* `call` may pass &error. */
#define CHECK_OK(call)                                                                             \
    do {                                                                                           \
        bks_error error;                                                                           \
        error.message[0] = 0;                                                                      \
        const bks_status status_ = (call);                                                         \
        if (status_ != BKS_OK)                                                                     \
            FAIL("%s: %s: %s\n", #call, bks_status_name(status_), error.message);                  \
    } while (0)

/* RtlCaptureStackBackTrace() as if called in its place. Wine's runs on past the outermost frame's
 * zero return address. */
__attribute__((always_inline)) static inline int system_trace(DWORD skip, void **frames,
                                                              int capacity) {
    int count = RtlCaptureStackBackTrace(skip, (DWORD)capacity, frames, NULL);
    for (int i = 0; i < count; i++)
        if (!frames[i])
            return i;
    return count;
}

/* Handles are numbered from the lowest that is free, so a leak moves the last of a few new ones. */
static inline HANDLE probe_handles(void) {
    HANDLE events[8];
    for (int i = 0; i < 8; i++)
        events[i] = CreateEventW(NULL, FALSE, FALSE, NULL);
    for (int i = 0; i < 8; i++)
        CloseHandle(events[i]);
    return events[7];
}

typedef struct test_case {
    const char *name;
    void (*run)(void);
} test_case;

#define CASE(function) {#function, function}

/* Runs the case that the first argument names. */
static inline int run_case(const test_case *cases, size_t count, int argc, char **argv) {
    for (size_t i = 0; i < count && argc > 1; i++)
        if (!strcmp(cases[i].name, argv[1])) {
            cases[i].run();
            puts("passed");
            return 0;
        }
    (void)fputs("no such case\n", stderr);
    return 2;
}

#endif
