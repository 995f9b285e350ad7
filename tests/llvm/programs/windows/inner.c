/* Compiled to IR for Windows: the first module. A `static` and an `inline` function, the second
 * with .pdata and .xdata sections of its own. */
#include "../../wine/trail.h"

void stackmap(long long id, int bytes, ...) __asm__("llvm.experimental.stackmap");

__attribute__((noinline)) inline int in_comdat(trail *t) {
    ENTER(t);
    t->action(t);
    return (int)zeros[0];
}

__attribute__((noinline)) static int local(trail *t) {
    ENTER(t);
    return in_comdat(t) + (int)zeros[1];
}

int inner(trail *t) {
    ENTER(t);
    stackmap(42, 0, t);
    return local(t) + (int)zeros[2];
}
