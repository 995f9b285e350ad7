/* A seccomp filter, spelled out since musl's headers lack <linux/filter.h>. */
#ifndef TESTS_SUPPORT_SECCOMP_H
#define TESTS_SUPPORT_SECCOMP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* From now on the system call `number` fails with `error`, in this thread and its children. */
static inline bool deny(uint32_t number, uint32_t error) {
    enum { LOAD = 0x20, IF_EQUAL = 0x15, RETURN = 0x06, FILTER_MODE = 2 };
    enum { FAIL = 0x50000, ALLOW = 0x7fff0000 };
    const struct {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t operand;
    } filter[] = {{LOAD, 0, 0, 0},
                  {IF_EQUAL, 0, 1, number},
                  {RETURN, 0, 0, FAIL | error},
                  {RETURN, 0, 0, ALLOW}};
    const struct {
        uint16_t length;
        const void *filter;
    } program = {4, filter};
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, FILTER_MODE, &program);
}

#endif
