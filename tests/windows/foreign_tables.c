/* Function tables that another JIT has registered, judged by Wine's own unwinder. */
#include <backstair/backtrace.h>

#include "windows/check.h"

enum { CAPACITY = 32, FUNCTIONS = 3, SPACING = 32, INFOS = 1024, CODE_SIZE = 18, RETURN = 13 };

typedef void (*relay)(void *const *rest);

typedef struct unit {
    uint8_t *base;
    RUNTIME_FUNCTION entries[FUNCTIONS];
} unit;

/* Each function calls the first of a list, and passes it the rest. */
static void write_unit(unit *u, unsigned shape) {
    enum { VERSION = 1, ALLOC_SMALL = 2 };
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        const uint8_t n = (uint8_t)(40 + 16 * ((shape + i) % 5));
        /* sub $N, %rsp; mov (%rcx), %rax; add $8, %rcx; call *%rax; add $N, %rsp; ret */
        const uint8_t code[CODE_SIZE] = {0x48, 0x83, 0xec, n,    0x48, 0x8b, 0x01, 0x48, 0x83,
                                         0xc1, 8,    0xff, 0xd0, 0x48, 0x83, 0xc4, n,    0xc3};
        const uint8_t info[8] = {VERSION, 4, 1, 0, 4, (uint8_t)((n / 8 - 1) << 4 | ALLOC_SMALL)};
        memcpy(u->base + i * SPACING, code, sizeof code);
        memcpy(u->base + INFOS + i * sizeof info, info, sizeof info);
        u->entries[i] = (RUNTIME_FUNCTION){i * SPACING, i * SPACING + CODE_SIZE, INFOS + i * 8};
    }
}

static unit *new_unit(unsigned shape) {
    unit *u = calloc(1, sizeof *u);
    CHECK(u && (u->base = VirtualAlloc(NULL, 4096, MEM_COMMIT, PAGE_EXECUTE_READWRITE)));
    write_unit(u, shape);
    return u;
}

static unit *add_unit(unsigned shape) {
    unit *u = new_unit(shape);
    CHECK(RtlAddFunctionTable(u->entries, FUNCTIONS, (uintptr_t)u->base));
    return u;
}

static void run_unit(const unit *u, relay innermost) {
    void *const rest[] = {u->base + SPACING, u->base + 2 * SPACING, (void *)innermost};
    ((relay)u->base)(rest);
    __asm__ volatile("" ::: "memory");
}

static void expect_whole(void *const *rest) {
    void *ours[CAPACITY], *theirs[CAPACITY];
    (void)rest;
    for (int round = 0; round < 3; round++) {
        bks_stop stop;
        int count = bks_backtrace_from(NULL, ours, CAPACITY, &stop);
        CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
        CHECK_EQUAL(count, system_trace(0, theirs, CAPACITY));
        CHECK(count > FUNCTIONS + 2 && !memcmp(ours + 1, theirs + 1, (count - 1) * sizeof *ours));
    }
}

static void expect_stop(void *const *rest) {
    void *ours[CAPACITY];
    bks_stop stop;
    (void)rest;
    CHECK_EQUAL(bks_backtrace_from(NULL, ours, CAPACITY, &stop), 2);
    CHECK_EQUAL(stop, BKS_STOP_NO_MODULE);
}

static void tables_come_and_go(void) {
    unit *u = new_unit(0);
    for (unsigned round = 0; round < 20; round++) {
        write_unit(u, round);
        run_unit(u, expect_stop);
        CHECK(RtlAddFunctionTable(u->entries, FUNCTIONS, (uintptr_t)u->base));
        run_unit(add_unit(round), expect_whole);
        run_unit(u, expect_whole);
        CHECK(RtlDeleteFunctionTable(u->entries));
    }
}

static FARPROC from_ntdll(const char *name) {
    return GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name);
}

static void *add_growable(unit *u, DWORD count) {
    typedef DWORD(NTAPI * add)(void **, RUNTIME_FUNCTION *, DWORD, DWORD, ULONG_PTR, ULONG_PTR);
    void *handle;
    CHECK_EQUAL(
        ((add)(void (*)(void))from_ntdll("RtlAddGrowableFunctionTable"))(
            &handle, u->entries, count, FUNCTIONS, (uintptr_t)u->base, (uintptr_t)u->base + INFOS),
        0);
    return handle;
}

static void a_table_grows(void) {
    typedef void(NTAPI * grow)(void *, DWORD);
    unit *u = new_unit(0);
    void *handle = add_growable(u, 1);
    run_unit(u, expect_stop);
    ((grow)(void (*)(void))from_ntdll("RtlGrowFunctionTable"))(handle, FUNCTIONS);
    run_unit(u, expect_whole);
}

static const unit *unsorted;

/* Windows takes such a table. Wine bisects it, and so is no judge. */
static void expect_unsorted(void *const *rest) {
    void *ours[CAPACITY];
    bks_stop stop;
    (void)rest;
    (void)bks_backtrace_from(NULL, ours, CAPACITY, &stop);
    CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
    for (int i = 0; i < FUNCTIONS; i++)
        CHECK(ours[FUNCTIONS - i] == unsorted->base + i * SPACING + RETURN);
}

static void entries_in_any_order(void) {
    unit *u = new_unit(0);
    const RUNTIME_FUNCTION first = u->entries[0];
    u->entries[0] = u->entries[1];
    u->entries[1] = first;
    CHECK(RtlAddFunctionTable(u->entries, FUNCTIONS, (uintptr_t)u->base));
    run_unit(unsorted = u, expect_unsorted);
}

static void park(void *const *rest) {
    void *frames[CAPACITY];
    (void)rest;
    printf("ready %lu", GetCurrentProcessId());
    for (int i = 0, count = system_trace(1, frames, CAPACITY); i < count; i++)
        printf(" 0x%" PRIx64, (uint64_t)(uintptr_t)frames[i]);
    printf("\n");
    (void)fflush(stdout);
    (void)getchar();
}

static void park_under_growable(void *const *rest) {
    unit *u = new_unit(1);
    (void)rest, (void)add_growable(u, FUNCTIONS);
    run_unit(u, park);
}

static void parked(void) { run_unit(add_unit(0), park_under_growable); }

int main(int argc, char **argv) {
    static const test_case cases[] = {CASE(tables_come_and_go),
                                      CASE(a_table_grows),
                                      CASE(entries_in_any_order),
                                      {"parked", parked}};
    return run_case(cases, sizeof cases / sizeof *cases, argc, argv);
}
