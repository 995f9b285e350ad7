/* Runs real LLVM's code under Wine.
 * usage: llvm_host|llvm_c_host CASE ENGINE BACKING SHIM.dll INNER.bc OUTER.bc */
#include <backstair/stackmap.h>
#include <backstair/symbol.h>
#include <setjmp.h>

#include "../../../examples/crash_reporter/reporter.h"
#include "shim.h"
#include "trail.h"
#include "windows/check.h"

/* After windows.h. */
#include <dbghelp.h>

enum { JIT_FRAMES = 4, CAPACITY = 64 };

void throw_99(trail *t);
int catch_int(int (*body)(trail *), trail *argument);

static const shim_calls *shim;
static bks_jit *jit;
static int (*outer)(trail *);
static uint64_t inner;

static void check_shim(const char *failure) {
    if (failure)
        FAIL("%s\n", failure);
}

/* Each walker starts in itself or its caller, and stores return addresses. */
typedef int walker(uint64_t frames[CAPACITY]);

static int walk_with_virtual_unwind(uint64_t frames[CAPACITY]) {
    CONTEXT context;
    RtlCaptureContext(&context);
    int count = 0;
    DWORD64 base, frame;
    void *data;
    for (RUNTIME_FUNCTION *entry;
         count < CAPACITY && (entry = RtlLookupFunctionEntry(context.Rip, &base, NULL));) {
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, context.Rip, entry, &context, &data, &frame,
                         NULL);
        frames[count++] = context.Rip;
    }
    return count;
}

static void *CALLBACK entry_at(HANDLE process, DWORD64 pc) {
    DWORD64 base;
    (void)process;
    return RtlLookupFunctionEntry(pc, &base, NULL);
}

static DWORD64 CALLBACK base_at(HANDLE process, DWORD64 pc) {
    DWORD64 base;
    (void)process;
    return RtlLookupFunctionEntry(pc, &base, NULL) ? base : 0;
}

static int walk_with_dbghelp(uint64_t frames[CAPACITY]) {
    CHECK(SymInitialize(GetCurrentProcess(), NULL, FALSE));
    CONTEXT context;
    RtlCaptureContext(&context);
    STACKFRAME64 frame = {.AddrPC = {context.Rip, 0, AddrModeFlat},
                          .AddrStack = {context.Rsp, 0, AddrModeFlat},
                          .AddrFrame = {context.Rbp, 0, AddrModeFlat}};
    int count = 0;
    while (count < CAPACITY &&
           StackWalk64(IMAGE_FILE_MACHINE_AMD64, GetCurrentProcess(), GetCurrentThread(), &frame,
                       &context, NULL, entry_at, base_at, NULL))
        frames[count++] = frame.AddrPC.Offset;
    return count;
}

static int walk_with_backstair(uint64_t frames[CAPACITY]) {
    void *found[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(NULL, found, CAPACITY, &stop);
    CHECK_EQUAL(stop, BKS_STOP_END_OF_STACK);
    for (int i = 0; i < count; i++)
        frames[i] = (uintptr_t)found[i];
    return count;
}

static walker *walk;
static uint64_t innermost;

static void compare_with_trail(trail *t) {
    uint64_t frames[CAPACITY];
    int count = walk(frames);
    innermost = (uintptr_t)__builtin_return_address(0);
    int first = 0;
    while (first < count && frames[first] != innermost)
        first++;
    CHECK_EQUAL(t->count, JIT_FRAMES);
    for (int i = 1; i <= JIT_FRAMES; i++)
        if (first + i >= count || frames[first + i] != (uintptr_t)t->returns[JIT_FRAMES - i])
            FAIL("wrong frame %d\n", i);
}

static trail run_walker(walker *chosen) {
    trail t = {.action = compare_with_trail};
    walk = chosen;
    CHECK_EQUAL(outer(&t), 0);
    CHECK(innermost && !t.cleanups);
    return t;
}

static void virtual_unwind(void) { run_walker(walk_with_virtual_unwind); }

static void stack_walk(void) { run_walker(walk_with_dbghelp); }

static void exception(void) {
    trail t = {.action = throw_99};
    CHECK_EQUAL(catch_int(outer, &t), 99);
    CHECK_EQUAL(t.cleanups, 1);
}

static void typed_catch(void) {
    trail t = {0};
    CHECK_EQUAL(outer(&t), 77);
}

static jmp_buf landing;

static void jump(trail *t) {
    (void)t;
    longjmp(landing, 1);
}

static void long_jump(void) {
    static trail t = {.action = jump};
    if (!setjmp(landing)) {
        outer(&t);
        FAIL("outer() returned\n");
    }
    CHECK_EQUAL(t.cleanups, 1);
}

/* Prints the name and line of each JIT frame. */
static void describe(void) {
    trail t = run_walker(walk_with_backstair);
    bks_symbolizer *symbolizer;
    CHECK_OK(bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, &error));
    for (int i = JIT_FRAMES; i > 0; i--) {
        const bks_symbol *symbol;
        uint64_t pc = i == JIT_FRAMES ? innermost : (uintptr_t)t.returns[i];
        CHECK_OK(bks_symbolizer_find(symbolizer, pc - 1, &symbol));
        printf("%s:%u\n", symbol->function, (unsigned)symbol->line);
    }
    bks_symbolizer_destroy(symbolizer);
    const bks_site *site = bks_jit_find_site(jit, 42, NULL);
    CHECK(site && site->function->address == inner);

    shim->stop();
    DWORD64 base;
    bks_module module;
    CHECK(!RtlLookupFunctionEntry(innermost, &base, NULL));
    CHECK(bks_target_find_module(bks_target_self(), innermost, &module) != BKS_OK);
}

static BOOL CALLBACK print_local(SYMBOL_INFO *symbol, ULONG size, void *context) {
    (void)size, (void)context;
    printf(",%s", symbol->Name);
    return TRUE;
}

/* The same, and the variables in scope, from the DLLs and PDBs alone. */
static void ask_dbghelp(void) {
    trail t = run_walker(walk_with_virtual_unwind);
    HANDLE process = GetCurrentProcess();
    SymSetOptions(SYMOPT_LOAD_LINES | SYMOPT_DEFERRED_LOADS);
    CHECK(SymInitialize(process, NULL, TRUE));
    for (int i = JIT_FRAMES; i > 0; i--) {
        uint64_t pc = (i == JIT_FRAMES ? innermost : (uintptr_t)t.returns[i]) - 1;
        SYMBOL_INFO_PACKAGE symbol = {.si = {.SizeOfStruct = sizeof symbol.si, .MaxNameLen = 256}};
        IMAGEHLP_LINE64 line = {.SizeOfStruct = sizeof line};
        DWORD column;
        SymGetLineFromAddr64(process, pc, &column, &line);
        printf("%s:%u", SymFromAddr(process, pc, NULL, &symbol.si) ? symbol.si.Name : "?",
               (unsigned)line.LineNumber);
        if (SymSetContext(process, &(IMAGEHLP_STACK_FRAME){.InstructionOffset = pc}, NULL))
            SymEnumSymbols(process, 0, "*", print_local, NULL);
        puts("");
    }
    shim->stop();
}

static void wait_and_crash(trail *t) {
    printf("ready %lu %p", GetCurrentProcessId(), __builtin_return_address(0));
    for (int i = JIT_FRAMES; i-- > 0;)
        printf(" %p", t->returns[i]);
    puts("");
    (void)fflush(stdout);
    (void)getchar();
    *(volatile int *)(uintptr_t)t->count = 0;
}

/* For readers outside the process. The dump is crash.dmp, in the current folder. */
static void park(void) {
    CHECK(reporter_install("crash.dmp", MiniDumpNormal, true));
    outer(&(trail){.action = wait_and_crash});
}

/* These are for linking.c. */
static int twice(int value) { return 2 * value; }
static int imported = 1234;

static void print_diagnostic(void *context, const char *message) {
    (void)context;
    (void)fprintf(stderr, "diagnostic: %s\n", message);
}

static void start(const char *engine, bks_backing backing, const char *shim_path) {
    const bks_jit_options options = {.size = sizeof options,
                                     .backing = backing,
                                     .directory = getenv("JIT_FOLDER"),
                                     .diagnostic = print_diagnostic};
    CHECK_OK(bks_jit_create(&options, &jit, &error));
    shim = open_engines(shim_path);
    check_shim(shim->start(engine, jit));
    static const char *const imports[] = {"__C_specific_handler", "__CxxFrameHandler3",
                                          "_CxxThrowException"};
    for (size_t i = 0; i < sizeof imports / sizeof *imports; i++)
        shim->define(imports[i],
                     (uintptr_t)GetProcAddress(GetModuleHandleA("msvcrt.dll"), imports[i]));
    shim->define("__chkstk", (uintptr_t)GetProcAddress(GetModuleHandleA("ntdll.dll"), "__chkstk"));
    shim->define("twice", (uintptr_t)twice);
    shim->define("imported", (uintptr_t)&imported);
    /* Types are matched by name, so nothing calls through type_info's table. */
    shim->define("??_7type_info@@6B@", (uintptr_t)imports);
}

/* The second module lands below the first, where stock RuntimeDyld would abort. */
static void load(const char *inner_path, const char *outer_path, bks_backing backing) {
    bks_region gap;
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = 1 << 16}, &gap, &error));
    check_shim(shim->add(inner_path));
    check_shim(shim->find("inner", &inner));
    CHECK_OK(bks_jit_retire(jit, &gap, 1, &error));
    uint64_t address;
    check_shim(shim->add(outer_path));
    check_shim(shim->find("outer", &address));
    CHECK(address < inner || backing == BKS_BACKING_DLL);
    CHECK(address - (uintptr_t)twice > UINT32_MAX || backing != BKS_BACKING_DLL);
    outer = (int (*)(trail *))address;
}

int main(int argc, char **argv) {
    static const test_case cases[] = {CASE(virtual_unwind), CASE(stack_walk), CASE(exception),
                                      CASE(long_jump),      CASE(describe),   CASE(typed_catch),
                                      CASE(ask_dbghelp),    CASE(park)};
    CHECK_EQUAL(argc, 7);
    const bks_backing backing = (bks_backing)strtol(argv[3], NULL, 10);
    start(argv[2], backing, argv[4]);
    load(argv[5], argv[6], backing);
    puts("loaded");
    (void)fflush(stdout);
    return run_case(cases, sizeof cases / sizeof *cases, argc, argv);
}
