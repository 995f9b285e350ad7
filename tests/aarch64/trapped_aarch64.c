/* Walks from each trap of a function in frames_aarch64.S, by every path, with a cold cache and a
 * warm one. Usage: trapped FUNCTION system|described */
#include <backstair/unwind.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "arch/cpu.h"

enum { CAPACITY = 64, ROUNDS = 12, RESTORER_FLAG = 0x04000000, ADDRESS_BITS = 48 };

typedef void function(void);
extern function leaf, leaf_end, moved_link, no_key, a_key, b_key;
extern function numbered_return, described_trampoline;
void call_with_numbers(function *callee);

static bool ask_libgcc;
static int traps, signatures;
/* The callers of call_with_numbers()'s caller, according to libgcc. */
static void *outer[CAPACITY];
static int outer_count;

static void require(bool holds, const char *what) {
    if (holds)
        return;
    printf("trap %d: not %s\n", traps, what);
    exit(1);
}
#define REQUIRE(condition) require(condition, #condition)

static bool ends_with(void **frames, int count, void **tail, int length) {
    return count >= length && !memcmp(frames + count - length, tail, length * sizeof *tail);
}

static void check_numbered_frame(const bks_cursor *cursor) {
    uint64_t value;
    for (int n = 8; n <= 15; n++)
        REQUIRE(bks_cursor_get(cursor, BKS_ARM_V0 + n, &value) == BKS_OK && value == (uint64_t)n);
    REQUIRE(bks_cursor_get(cursor, BKS_ARM_LR, &value) == BKS_ERROR_UNAVAILABLE);
    uint64_t address;
    REQUIRE(bks_cursor_location(cursor, BKS_REGISTER_PC, &address) == BKS_OK);
    signatures += *(uint64_t *)address >> ADDRESS_BITS != 0;
}

static void check_cursor(bks_cursor *cursor, void **expected, int length) {
    void *frames[CAPACITY];
    int count = 0;
    do {
        frames[count++] = (void *)bks_cursor_pc(cursor);
        if (bks_cursor_pc(cursor) == (uintptr_t)numbered_return)
            check_numbered_frame(cursor);
    } while (count < CAPACITY && bks_cursor_step(cursor) == BKS_OK);
    REQUIRE(bks_cursor_stop(cursor, NULL, NULL) == BKS_STOP_END_OF_STACK);
    REQUIRE(ends_with(frames, count, expected, length));
}

static void on_trap(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    (void)number, (void)info;
    traps++;
    void *expected[CAPACITY];
    bks_stop stop;
    int length = bks_backtrace_from(context, expected, CAPACITY, &stop);
    int in_leaf = machine->pc >= (uintptr_t)leaf && machine->pc < (uintptr_t)leaf_end;
    REQUIRE(stop == BKS_STOP_END_OF_STACK && length == in_leaf + 3 + outer_count);
    REQUIRE(expected[0] == (void *)machine->pc && expected[in_leaf + 1] == numbered_return);
    REQUIRE(!in_leaf || expected[1] == (void *)machine->regs[BKS_ARM_LR]);
    REQUIRE(ends_with(expected, length, outer, outer_count));

    /* From here there are two more frames: this one and the trampoline. */
    void *frames[CAPACITY];
    int count = bks_backtrace(frames, CAPACITY);
    REQUIRE(count == length + 2 && ends_with(frames, count, expected, length));
    if (ask_libgcc) {
        void *theirs[CAPACITY];
        REQUIRE(backtrace(theirs, CAPACITY) == count);
        REQUIRE(ends_with(frames, count, theirs + 1, count - 1));
    }

    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, 0);
    check_cursor(&cursor, expected, length);
    bks_cursor_init_here(&cursor, 0);
    check_cursor(&cursor, expected, length);
    machine->pc += 4;
}

/* A signature depends on the SP and can be zero, so each round runs at another depth. */
__attribute__((noinline)) static void descend(function *callee, int depth) {
    void *frames[CAPACITY];
    if (depth) {
        descend(callee, depth - 1);
    } else {
        outer_count = backtrace(frames, CAPACITY) - 1;
        memcpy(outer, frames + 1, outer_count * sizeof *outer);
        call_with_numbers(callee);
    }
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        function *code;
    } functions[] = {
        {"moved_link", moved_link}, {"no_key", no_key}, {"a_key", a_key}, {"b_key", b_key}};
    REQUIRE(argc == 3);
    ask_libgcc = strcmp(argv[2], "system") == 0;
    /* The kernel's own struct, since glibc does not pass a restorer on. */
    const uintptr_t action[] = {(uintptr_t)on_trap, SA_SIGINFO | (ask_libgcc ? 0 : RESTORER_FLAG),
                                (uintptr_t)described_trampoline, 0};
    REQUIRE(syscall(SYS_rt_sigaction, SIGTRAP, action, NULL, sizeof(uint64_t)) == 0);
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        for (int round = 0; round < ROUNDS && strcmp(argv[1], functions[i].name) == 0; round++)
            descend(functions[i].code, round);
    printf("%d %d\n", traps / ROUNDS, signatures);
    return 0;
}
