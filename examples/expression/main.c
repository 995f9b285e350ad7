/* Runs main(N) of a program such as demo.expr. Try it under a debugger with BACKSTAIR_GDB=1, or
 * under perf with BACKSTAIR_JITDUMP=1. */
#include <backstair/backtrace.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "expression.h"

static program source;

static int64_t print(int64_t value) {
    printf("%" PRId64 "\n", value);
    return value;
}

static const char *name_at(const void *return_address) {
    for (const function *f = source.functions; f < source.functions + source.function_count; f++)
        if ((uintptr_t)return_address - 1 - (uintptr_t)f->region.code.address < f->region.code.size)
            return f->name;
    return "(native)";
}

static int64_t trace(int64_t value) {
    enum { CAPACITY = 64 };
    void *frames[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(NULL, frames, CAPACITY, &stop);
    for (int i = 0; i < count; i++)
        printf("#%d %p %s\n", i, frames[i], name_at(frames[i]));
    printf("%s\n", bks_stop_name(stop));
    return value;
}

static int64_t division_failed(int64_t line) { fail(&source, (uint32_t)line, "division by zero"); }

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        (void)fprintf(stderr, "usage: example-expression FILE [N]\n");
        return 2;
    }
    add_host_function(&source, "print", print);
    add_host_function(&source, "trace", trace);
    source.division_failed = division_failed;
    parse_file(&source, argv[1]);

    bks_jit *jit;
    bks_error error;
    if (bks_jit_create(NULL, &jit, &error) != BKS_OK)
        fail(&source, 0, error.message);
    compile_program(&source, jit);
    const function *entry = find_function(&source, "main");
    if (!entry || !entry->code || entry->argument_count > 1)
        fail(&source, 1, "there is no main(n) that can be called");
    entry->code(argc > 2 ? strtoll(argv[2], NULL, 10) : 10);
    bks_jit_destroy(jit);
    return 0;
}
