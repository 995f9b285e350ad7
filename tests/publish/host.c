/* jit_host FILE ACTION: runs the example compiler's code, whose act() waits, throws or returns. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "expression.h"
#include "support/relay.h"
#include "support/thrower.h"
#include "waiting.h"

static program source;
static const char *action;

__attribute__((noinline)) static int64_t act(int64_t value) {
    if (!strcmp(action, "throw"))
        throw_now(NULL);
    if (!strcmp(action, "crash"))
        __builtin_trap();
    if (!strcmp(action, "wait"))
        wait_here(NULL);
    return value;
}

static void run(void *const *unused) {
    (void)unused;
    printf("%lld\n", (long long)find_function(&source, "main")->code(20));
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    action = argv[2];
    add_host_function(&source, "act", act);
    parse_file(&source, argv[1]);
    bks_jit *jit = relay_jit(0, 0);
    compile_program(&source, jit);
    if (catches(run, NULL))
        puts("caught");
    bks_jit_destroy(jit);
    return 0;
}
