/* Rewrites an instruction at each alignment while a thread runs it. The environment chooses the
 * backing. */
#include <stdatomic.h>

#include "support/relay.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

enum { SLOT = 128, SLOTS = 64, LOAD_SIZE = 10, ROUNDS = 6, LAST = 63 };

typedef uint64_t (*function)(void);
static const uint64_t values[] = {0x1111111111111111, 0x2222222222222222};
static _Atomic(function) current;
static atomic_int torn, finished;
static atomic_ulong calls;

static void expect(bool claim, const char *what) {
    if (!claim) {
        printf("wrong: %s\n", what);
        exit(1);
    }
}

/* movabs $value, %rax; ret */
static void write_load(uint8_t *code, uint64_t value) {
    memcpy(code, (const uint8_t[]){0x48, 0xb8}, 2);
    memcpy(code + 2, &value, sizeof value);
    code[LOAD_SIZE] = 0xc3;
}

static void *run(void *unused) {
    for (; !finished; calls++) {
        uint64_t value = atomic_load(&current)();
        torn += value != values[0] && value != values[1];
    }
    return unused;
}

static void start_thread(void) {
#ifdef _WIN32
    expect(CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, NULL, 0, NULL),
           "thread");
#else
    pthread_t thread;
    expect(!pthread_create(&thread, NULL, run, NULL) && !pthread_detach(thread), "thread");
#endif
    while (!calls)
        continue;
}

static void check_refusals(bks_jit *jit, uint8_t *code) {
    static uint8_t own[16];
    const uint8_t zeros[300] = {0};
    bks_region adopted;
    MUST(bks_jit_adopt(jit, own, sizeof own, &adopted, &error));
    MUST(bks_jit_commit(jit, &adopted, NULL, 1, &error));
    expect(bks_jit_rewrite(jit, own, zeros, 1, NULL) == BKS_ERROR_UNSUPPORTED, "adopted");
    expect(bks_jit_rewrite(jit, code, zeros, sizeof zeros, NULL) == BKS_ERROR_ARGUMENT, "size");
    expect(bks_jit_rewrite(jit, code + (size_t)SLOTS * SLOT - 1, zeros, 2, NULL) ==
               BKS_ERROR_NOT_FOUND,
           "past the end");
    expect(bks_jit_rewrite(jit, code + (size_t)LAST * (SLOT + 1), zeros, 2, NULL) ==
               BKS_ERROR_ARGUMENT,
           "across cache lines");
}

int main(void) {
    bks_jit *jit = relay_jit(0, 0);
    bks_region region;
    const bks_layout layout = {.code_size = (size_t)SLOTS * SLOT, .code_alignment = 64};
    MUST(bks_jit_reserve(jit, &layout, &region, &error));
    for (size_t i = 0; i < SLOTS; i++)
        write_load((uint8_t *)region.code.write + i * (SLOT + 1), values[0]);
    MUST(bks_jit_commit(jit, &region, NULL, 1, &error));
    uint8_t *code = region.code.address;
    current = (function)(void *)code;
    start_thread();
    for (size_t i = 0; i < LAST; i++) {
        uint8_t *address = code + i * (SLOT + 1);
        current = (function)(void *)address;
        for (unsigned round = 1; round <= ROUNDS; round++) {
            uint8_t bytes[LOAD_SIZE + 1];
            write_load(bytes, values[round % 2]);
            MUST(bks_jit_rewrite(jit, address, bytes, LOAD_SIZE, &error));
            expect(atomic_load(&current)() == values[round % 2], "the new bytes run");
        }
    }
    check_refusals(jit, code);
    finished = true;
    expect(!torn, "whole instructions");
    puts("passed");
    return 0;
}
