/* Sets the trap flag, so that a signal handler runs after every instruction of a commit and a
 * retire, malloc() included. Each time it reads the whole registry and takes a trace. */
#include <backstair/jit.h>
#include <backstair/unwind.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "support/random.h"

enum { SLOTS = 24, CAPACITY = 64, TRAP_FLAG = 0x100 };

static char code[1 << 20];
static bks_region regions[SLOTS];
static volatile int changing = -1;
static volatile bool live[SLOTS];
static volatile long steps, failures;
static void *volatile caller;

static char *start_of(int slot) { return code + ((size_t)(slot % 3 + 1) << (4 + slot / 3 * 2)); }

static bks_status count_region(void *count, const bks_module *module) {
    *(int *)count += changing < 0 || module->start != (uintptr_t)start_of(changing);
    return BKS_OK;
}

static void check_registry(void) {
    int expected = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        bks_module module;
        uint64_t start = (uintptr_t)start_of(slot);
        failures += bks_target_find_module(bks_target_self(), start + 15, &module) != BKS_OK;
        bool found = module.flags & BKS_MODULE_JIT;
        failures += found && (module.start != start || module.name[0] != 'a' + slot);
        failures += slot != changing && found != live[slot];
        expected += slot != changing && live[slot];
    }
    int listed = 0;
    failures += bks_target_each_region(bks_target_self(), count_region, &listed, NULL) != BKS_OK;
    failures += listed != expected;
}

static void check_trace(const ucontext_t *context) {
    void *frames[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(NULL, frames, CAPACITY, &stop);
    bool has_caller = false;
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, 0);
    int first = 0;
    while (first < count && frames[first] != (void *)bks_cursor_pc(&cursor))
        first++;
    for (int i = first; i < count; i++) {
        has_caller |= frames[i] == caller;
        failures += frames[i] != (void *)bks_cursor_pc(&cursor);
        failures += bks_cursor_step(&cursor) != (i + 1 < count ? BKS_OK : BKS_END);
    }
    failures += !has_caller || stop != BKS_STOP_END_OF_STACK;
}

static void on_step(int number, siginfo_t *info, void *context) {
    ucontext_t *interrupted = context;
    (void)info;
    if (number == SIGUSR1) {
        interrupted->uc_mcontext.gregs[REG_EFL] ^= TRAP_FLAG;
        return;
    }
    steps++;
    check_registry();
    check_trace(interrupted);
}

__attribute__((noinline)) static void toggle(bks_jit *jit, int slot) {
    const char name[] = {(char)('a' + slot), 0};
    const bks_description description = {.size = sizeof description, .name = name};
    caller = __builtin_return_address(0);
    changing = slot;
    failures +=
        !live[slot] && bks_jit_adopt(jit, start_of(slot), 16, &regions[slot], NULL) != BKS_OK;
    (void)raise(SIGUSR1);
    failures += (live[slot] ? bks_jit_retire(jit, &regions[slot], 1, NULL)
                            : bks_jit_commit(jit, &regions[slot], &description, 1, NULL)) != BKS_OK;
    (void)raise(SIGUSR1);
    live[slot] = !live[slot];
}

int main(void) {
    const struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    bks_jit *jit;
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK)
        return 1;
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++)
        toggle(jit, (int)random_below(&seed, SLOTS));
    bks_jit_destroy(jit);
    printf("%ld steps, %ld failures\n", steps, failures);
    return failures != 0;
}
