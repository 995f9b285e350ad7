/* What the three examples share: IR text in, running code out. Any failure ends the program. */
#ifndef EXAMPLE_HOST_H
#define EXAMPLE_HOST_H

#include <backstair/jit.h>

/* A function that the IR declares and the example defines. A table ends with {0}. */
typedef struct host_import {
    const char *name;
    void (*function)(void);
} host_import;

/* Takes --mcjit, --orc-rtdyld or --orc-jitlink; -O0 or -O2; and LLVM's own options, such as
 * -max-registers-for-gc-values=4. Returns false for any other argument. */
bool host_option(const char *argument);

/* Compiles the one module. `passes` run after those of the optimization level, and may be NULL. */
bks_jit *host_compile(const char *ir, const char *passes, const host_import *imports);

uintptr_t host_find(const char *name);
void host_close(void);

_Noreturn void fail(const char *message);

/* Fails with the error's message unless `status` is BKS_OK. */
void check(bks_status status, const bks_error *error);

#endif
