/* Walks of this process's threads, fibers and exception frames. */
#include <backstair/symbol.h>
#include <backstair/unwind.h>

#include "windows/assembler.h"
#include "windows/check.h"

enum { CAPACITY = 64 };

static int comparisons;

__attribute__((noinline)) static void compare_traces(void *unused) {
    (void)unused;
    void *theirs[CAPACITY];
    int count = system_trace(0, theirs, CAPACITY);
    for (int round = 0; round < 2; round++) {
        void *ours[CAPACITY];
        bks_stop stop;
        SetLastError(1234);
        CHECK_EQUAL(bks_backtrace_from(NULL, ours, CAPACITY, &stop), count);
        CHECK_EQUAL(GetLastError(), 1234);
        CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
        CHECK(count > 2 && !memcmp(ours + 1, theirs + 1, (size_t)(count - 1) * sizeof *ours));
    }
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    for (int i = 1; i < count; i++) {
        CHECK_OK(bks_cursor_step(&cursor));
        CHECK_EQUAL(bks_cursor_pc(&cursor), theirs[i]);
        CHECK_EQUAL(bks_cursor_method(&cursor), BKS_METHOD_WIN64);
    }
    CHECK_EQUAL(bks_cursor_step(&cursor), BKS_END);
    comparisons++;
}

static caller_function generate_caller(unsigned suppress) {
    const assembly code = assemble_caller();
    bks_jit *jit = create_jit(BKS_BACKING_DUAL, suppress);
    return (caller_function)commit_assembly(jit, &code, NULL).code.address;
}

static DWORD WINAPI compare_in_thread(void *unused) {
    generate_caller(0)(compare_traces, unused);
    return 0;
}

static void *main_fiber;

static void WINAPI compare_in_fiber(void *unused) {
    compare_traces(unused);
    SwitchToFiber(main_fiber);
}

static void threads_and_fibers(void) {
    compare_in_thread(NULL);
    WaitForSingleObject(CreateThread(NULL, 0, compare_in_thread, NULL, 0, NULL), INFINITE);
    main_fiber = ConvertThreadToFiber(NULL);
    SwitchToFiber(CreateFiber(0, compare_in_fiber, NULL));
    CHECK_EQUAL(comparisons, 3);
}

static LONG CALLBACK compare_in_handler(EXCEPTION_POINTERS *exception) {
    void *from_here[CAPACITY];
    void *from_fault[CAPACITY];
    bks_stop stop;
    int inner = bks_backtrace_from(exception->ContextRecord, from_fault, CAPACITY, &stop);
    CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
    CHECK_EQUAL(from_fault[0], exception->ExceptionRecord->ExceptionAddress);
    int outer = bks_backtrace(from_here, CAPACITY);
    CHECK(outer > inner && inner > 3);
    CHECK(!memcmp(from_here + outer - inner, from_fault, (size_t)inner * sizeof *from_fault));
    compare_traces(NULL);
    exception->ContextRecord->Rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

/* Wine 8 passes the faulting PC off as a return address, so this needs an entry, and so a frame. */
static void fault(void *unused) {
    (void)unused;
    __asm__ volatile("nop; ud2" ::: "rbx", "memory");
}

static void exception_handlers(void) {
    AddVectoredExceptionHandler(1, compare_in_handler);
    generate_caller(0)(fault, NULL);
    CHECK_EQUAL(comparisons, 1);
}

static volatile bool is_counting;
static volatile int instructions;

/* A breakpoint starts the count. */
static LONG CALLBACK count_instruction(EXCEPTION_POINTERS *exception) {
    enum { TRAP_FLAG = 0x100 };
    CONTEXT *context = exception->ContextRecord;
    if (exception->ExceptionRecord->ExceptionCode == EXCEPTION_BREAKPOINT)
        context->Rip = (uintptr_t)exception->ExceptionRecord->ExceptionAddress + 1;
    context->EFlags = is_counting ? context->EFlags | TRAP_FLAG : context->EFlags & ~TRAP_FLAG;
    instructions++;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static int walk_by_cursor(void **frames, int capacity) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    int count = 0;
    while (count < capacity && bks_cursor_step(&cursor) == BKS_OK)
        frames[count++] = (void *)(uintptr_t)bks_cursor_pc(&cursor);
    return count;
}

__attribute__((noinline)) static int count_instructions(int (*walk)(void **, int), int depth) {
    enum { WARMING = 32 };
    void *frames[CAPACITY];
    if (depth) {
        volatile int count = count_instructions(walk, depth - 1);
        return count;
    }
    for (volatile int round = 0; round <= WARMING; round++) {
        instructions = 0;
        is_counting = round == WARMING;
        __asm__ volatile("int3" ::: "memory");
        CHECK(walk(frames, CAPACITY) > 2);
        is_counting = false;
    }
    return instructions;
}

/* Without the caller's registers, bks_backtrace() gives the same frames by way of a cursor. */
static void takes_the_fast_path(void) {
    enum { DEPTH = 16 };
    AddVectoredExceptionHandler(1, count_instruction);
    const int fast = count_instructions(bks_backtrace, DEPTH);
    CHECK(fast > DEPTH && 2 * fast < count_instructions(walk_by_cursor, DEPTH));
}

static HANDLE holding;
static void *expected[CAPACITY];
static int expected_count;

/* Wine calls this with the lock of its dynamic function tables held. */
static RUNTIME_FUNCTION *CALLBACK hold_every_lock(DWORD64 pc, void *context) {
    typedef LONG(NTAPI * lock_loader)(ULONG, ULONG *, ULONG_PTR *);
    (void)pc, (void)context;
    FARPROC lock = GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "LdrLockLoaderLock");
    ULONG_PTR cookie;
    CHECK_EQUAL(((lock_loader)(void (*)(void))lock)(0, NULL, &cookie), 0);
    HANDLE heaps[16];
    for (DWORD i = 0, count = GetProcessHeaps(ARRAYSIZE(heaps), heaps); i < count; i++)
        CHECK(HeapLock(heaps[i]));
    expected_count = system_trace(1, expected, CAPACITY);
    SetEvent(holding);
    Sleep(INFINITE);
    return NULL;
}

static void look_up(void *address) {
    DWORD64 base;
    CHECK(!RtlLookupFunctionEntry((uintptr_t)address, &base, NULL));
}

static DWORD WINAPI take_locks(void *caller) {
    DWORD64 range = (uintptr_t)VirtualAlloc(NULL, 4096, MEM_RESERVE, PAGE_NOACCESS);
    CHECK(RtlInstallFunctionTableCallback(range | 3, range, 4096, hold_every_lock, NULL, NULL));
    ((caller_function)caller)(look_up, (void *)range);
    return 0;
}

/* This is the process's first walk. Taking any of those locks would hang it. */
static void suspended_thread_that_holds_locks(void) {
    holding = CreateEventW(NULL, TRUE, FALSE, NULL);
    HANDLE thread = CreateThread(NULL, 0, take_locks, (void *)generate_caller(0), 0, NULL);
    WaitForSingleObject(holding, INFINITE);
    CONTEXT context = {.ContextFlags = CONTEXT_FULL};
    SuspendThread(thread);
    bool has_context = GetThreadContext(thread, &context);
    void *frames[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(&context, frames, CAPACITY, &stop);
    bool is_right =
        has_context && stop == BKS_STOP_END_OF_STACK && expected_count > 4 &&
        count > expected_count &&
        !memcmp(frames + count - expected_count, expected, (size_t)expected_count * sizeof *frames);
    /* The C library needs the locks too. */
    DWORD written;
    if (is_right)
        WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), "passed\n", 7, &written, NULL);
    TerminateProcess(GetCurrentProcess(), !is_right);
}

static void stop_in(void *result) {
    void *frames[CAPACITY];
    (void)bks_backtrace_from(NULL, frames, CAPACITY, result);
    comparisons++;
}

static void code_without_tables(void) {
    const assembly code = assemble_caller();
    bks_jit *jit = create_jit(BKS_BACKING_PAGES, 0);
    bks_region region;
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = code.size}, &region, &error));
    memcpy(region.code.write, code.code, code.size);
    DWORD old;
    CHECK(VirtualProtect(region.code.address, code.size, PAGE_EXECUTE_READ, &old));
    bks_stop stop;
    ((caller_function)region.code.address)(stop_in, &stop);
    CHECK_EQUAL(stop, BKS_STOP_NO_MODULE);
    CHECK_OK(bks_jit_commit(jit, &region, NULL, 1, &error));
    ((caller_function)region.code.address)(stop_in, &stop);
    CHECK_EQUAL(stop, BKS_STOP_NO_TABLE);
    generate_caller(BKS_PUBLISH_UNWINDER)(stop_in, &stop);
    CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
}

static void trace_by(void *function) {
    void *ours[CAPACITY];
    void *theirs[CAPACITY];
    int count = ((int (*)(void **, int))function)(theirs, CAPACITY);
    CHECK_EQUAL(bks_backtrace(ours, CAPACITY), count);
    CHECK(count > 4 && !memcmp(ours + 1, theirs + 1, (size_t)(count - 1) * sizeof *ours));
}

#ifdef _MSC_VER
#define DLL_NAME "backstair.dll"
#else
#define DLL_NAME "libbackstair.dll"
#endif

/* This program has the static library. Once the DLL has gone, nothing may call into it. */
static void second_copy_of_the_library(void) {
    caller_function caller = generate_caller(BKS_PUBLISH_UNWINDER);
    for (int round = 0; round < 2; round++) {
        HMODULE copy = LoadLibraryA(DLL_NAME);
        CHECK(copy);
        caller(trace_by, (void *)GetProcAddress(copy, "bks_backtrace"));
        CHECK(FreeLibrary(copy) && !GetModuleHandleA(DLL_NAME));
    }
}

static int freed_texts;

static char *demangle(const char *name) {
    static char text[] = "demangled";
    (void)name;
    return text;
}

static void count_freed(void *text) { freed_texts += !strcmp(text, "demangled"); }

static void *open_nothing(bks_symbol_sink *sink, const bks_module *module) {
    (void)sink, (void)module;
    return NULL;
}

static void find_nothing(bks_symbol_sink *sink, void *state, uint64_t address) {
    (void)sink, (void)state, (void)address;
}

/* Its text comes from no heap of the library's. */
static void a_provider_frees_its_own_text(void) {
    const bks_symbol_provider provider = {sizeof provider, open_nothing, find_nothing, free,
                                          demangle,        count_freed};
    const bks_symbolizer_options options = {.size = sizeof options, .provider = &provider};
    const uintptr_t code = (uintptr_t)generate_caller(0);
    bks_symbolizer *symbolizer;
    const bks_symbol *symbol;
    CHECK_OK(bks_symbolizer_create(bks_target_self(), &options, &symbolizer, &error));
    CHECK_OK(bks_symbolizer_find(symbolizer, code, &symbol));
    CHECK(!strcmp(symbol->function, "demangled") && freed_texts == 1);
    bks_symbolizer_destroy(symbolizer);
}

int main(int argc, char **argv) {
    static const test_case cases[] = {CASE(threads_and_fibers),
                                      CASE(exception_handlers),
                                      CASE(takes_the_fast_path),
                                      CASE(a_provider_frees_its_own_text),
                                      CASE(suspended_thread_that_holds_locks),
                                      CASE(code_without_tables),
                                      CASE(second_copy_of_the_library)};
    return run_case(cases, ARRAYSIZE(cases), argc, argv);
}
