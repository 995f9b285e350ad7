/* A guard that fails, and resumes in an interpreter. The compiled loop sums powers in 64 bits. When
 * that overflows it calls out with the interpreter's state as deopt values: where to go on, and the
 * variables. The interpreter, whose numbers have 128 bits, finishes the job. */
#include <backstair/roots.h>
#include <inttypes.h>
#include <stdio.h>

#include "host.h"

typedef enum operation { STOP_IF_DONE, MULTIPLY, ADD, COUNT_DOWN } operation;

/* while (left) { power *= base; sum += power; left--; } */
typedef struct state {
    uint64_t next; /* an operation */
    unsigned __int128 base, left, power, sum;
} state;

static const char ir[] =
    "declare i64 @resume()\n"
    "declare {i64, i1} @llvm.umul.with.overflow.i64(i64, i64)\n"
    "declare {i64, i1} @llvm.uadd.with.overflow.i64(i64, i64)\n"
    "define i64 @sum_of_powers(i64 %base, i64 %count, i64 %start) {\n"
    "entry:\n"
    "  br label %test\n"
    "test:\n"
    "  %left = phi i64 [%count, %entry], [%left.1, %again]\n"
    "  %power = phi i64 [1, %entry], [%power.1, %again]\n"
    "  %sum = phi i64 [%start, %entry], [%sum.1, %again]\n"
    "  %done = icmp eq i64 %left, 0\n"
    "  br i1 %done, label %exit, label %multiply\n"
    "multiply:\n"
    "  %m = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %power, i64 %base)\n"
    "  %power.1 = extractvalue {i64, i1} %m, 0\n"
    "  %m.over = extractvalue {i64, i1} %m, 1\n"
    "  br i1 %m.over, label %multiply.failed, label %add\n"
    "add:\n"
    "  %a = call {i64, i1} @llvm.uadd.with.overflow.i64(i64 %sum, i64 %power.1)\n"
    "  %sum.1 = extractvalue {i64, i1} %a, 0\n"
    "  %a.over = extractvalue {i64, i1} %a, 1\n"
    "  br i1 %a.over, label %add.failed, label %again\n"
    "again:\n"
    "  %left.1 = sub i64 %left, 1\n"
    "  br label %test\n"
    "exit:\n"
    "  %result = urem i64 %sum, 1000000007\n"
    "  ret i64 %result\n"
    "multiply.failed:\n"
    "  %r = call i64 @resume() [\"deopt\"(i64 1, i64 %base, i64 %left, i64 %power, i64 %sum)]\n"
    "  ret i64 %r\n"
    "add.failed:\n"
    "  %s = call i64 @resume() [\"deopt\"(i64 2, i64 %base, i64 %left, i64 %power.1, i64 %sum)]\n"
    "  ret i64 %s\n"
    "}\n";

static uint64_t interpret(state s) {
    for (; s.next != STOP_IF_DONE || s.left; s.next = (s.next + 1) % (COUNT_DOWN + 1)) {
        if (s.next == MULTIPLY)
            s.power *= s.base;
        else if (s.next == ADD)
            s.sum += s.power;
        else if (s.next == COUNT_DOWN)
            s.left--;
    }
    return (uint64_t)(s.sum % 1000000007);
}

static uint64_t deopt_value(const bks_site *site, size_t index, const bks_cursor *cursor) {
    bks_location location;
    uint64_t value;
    check(bks_site_deopt(site, index, &location), NULL);
    check(bks_location_read(&location, cursor, &value, sizeof value), NULL);
    return value;
}

static uint64_t resume(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    check(bks_cursor_step(&cursor), NULL);
    const bks_site *site = bks_site_at(NULL, &cursor);
    if (!site)
        fail("the guard has no stack map");
    const state s = {deopt_value(site, 0, &cursor), deopt_value(site, 1, &cursor),
                     deopt_value(site, 2, &cursor), deopt_value(site, 3, &cursor),
                     deopt_value(site, 4, &cursor)};
    printf("a guard in %s failed at operation %" PRIu64 " with %" PRIu64 " rounds left\n",
           site->function->name, s.next, (uint64_t)s.left);
    return interpret(s);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!host_option(argv[i]))
            fail("usage: example-deopt [--mcjit|--orc-rtdyld|--orc-jitlink] [-O0|-O2]");
    (void)host_compile(ir, NULL, (const host_import[]){{"resume", (void (*)(void))resume}, {0}});
    typedef uint64_t function(uint64_t base, uint64_t count, uint64_t start);
    function *compiled = (function *)host_find("sum_of_powers");

    static const uint64_t inputs[][3] = {{3, 20, 0}, {3, 70, 0}, {10, 9, UINT64_MAX - 5000}};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        const uint64_t *in = inputs[i];
        uint64_t result = compiled(in[0], in[1], in[2]);
        printf("sum_of_powers(%" PRIu64 ", %" PRIu64 ", %" PRIu64 ") = %" PRIu64 "\n", in[0], in[1],
               in[2], result);
    }
    host_close();
    return 0;
}
