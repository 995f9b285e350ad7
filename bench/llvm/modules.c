/* The memory that a tiny module costs under each engine, stock and with the library attached.
 * usage: bench_llvm_modules [COUNT]
 *
 * Each module is a copy of one compiled object under a new name, so no time goes on code
 * generation. It is loaded, linked and called before the next. Each run has a process of its own,
 * because stock engines die when the kernel refuses them more mappings. */
#include <backstair/llvm.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/OrcEE.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void add_object(LLVMExecutionEngineRef engine, LLVMMemoryBufferRef bytes);

typedef enum engine_kind { MCJIT, ORC_RTDYLD, ORC_JITLINK } engine_kind;
typedef enum attachment { STOCK, ATTACHED, ATTACHED_WITH_GDB } attachment;

enum { WARM_UP = 100, SAMPLE_EVERY = 10000 };
#define FIRST_NAME "f0000000"

/* Written by the child as it goes, so that it survives the child. */
typedef struct result {
    long loaded, mappings;
    double bytes, microseconds; /* for each module, at the last sample */
} result;

typedef struct engine {
    LLVMExecutionEngineRef mcjit;
    LLVMOrcLLJITRef lljit;
} engine;

static void require(bool condition) {
    if (!condition)
        _exit(1);
}

static LLVMMemoryBufferRef compile_object(void) {
    static const char text[] = "define i64 @" FIRST_NAME "(i64 %x) {\n"
                               "  %y = add i64 %x, 1\n  ret i64 %y\n}";
    LLVMModuleRef module;
    LLVMTargetRef target;
    LLVMMemoryBufferRef object;
    char *message;
    char *triple = LLVMGetDefaultTargetTriple();
    require(!LLVMParseIRInContext(LLVMContextCreate(),
                                  LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), ""),
                                  &module, &message));
    require(!LLVMGetTargetFromTriple(triple, &target, &message));
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
        target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    require(
        !LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &object));
    return object;
}

static LLVMOrcObjectLayerRef stock_rtdyld(void *context, LLVMOrcExecutionSessionRef session,
                                          const char *triple) {
    (void)context, (void)triple;
    return LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager(session);
}

static engine create_engine(engine_kind kind, attachment how) {
    engine made = {0};
    bks_jit *jit = NULL; /* the shared one publishes to gdb */
    require(how != ATTACHED || bks_jit_create(NULL, &jit, NULL) == BKS_OK);
    if (kind == MCJIT) {
        LLVMModuleRef empty = LLVMModuleCreateWithNameInContext("", LLVMContextCreate());
        char *message;
        require(how == STOCK
                    ? !LLVMCreateMCJITCompilerForModule(&made.mcjit, empty, NULL, 0, &message)
                    : bks_llvm_create_mcjit(jit, empty, NULL, &made.mcjit, NULL) == BKS_OK);
        return made;
    }
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    bks_llvm_linker linker = kind == ORC_JITLINK ? BKS_LLVM_JITLINK : BKS_LLVM_RUNTIME_DYLD;
    if (how != STOCK)
        require(bks_llvm_attach_lljit(jit, builder, linker, NULL) == BKS_OK);
    else if (kind == ORC_RTDYLD)
        LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, stock_rtdyld, NULL);
    require(!LLVMOrcCreateLLJIT(&made.lljit, builder));
    return made;
}

static void load(const engine *into, LLVMMemoryBufferRef object, long index) {
    char name[32];
    (void)snprintf(name, sizeof name, "f%07ld", index);
    size_t size = LLVMGetBufferSize(object);
    LLVMMemoryBufferRef copy =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(LLVMGetBufferStart(object), size, "module");
    char *place = memmem(LLVMGetBufferStart(copy), size, FIRST_NAME, sizeof FIRST_NAME);
    memcpy(place, name, sizeof FIRST_NAME);
    uint64_t address = 0;
    if (into->mcjit) {
        add_object(into->mcjit, copy);
        address = LLVMGetFunctionAddress(into->mcjit, name);
    } else {
        require(!LLVMOrcLLJITAddObjectFile(into->lljit, LLVMOrcLLJITGetMainJITDylib(into->lljit),
                                           copy) &&
                !LLVMOrcLLJITLookup(into->lljit, &address, name));
    }
    require(address && ((long (*)(long))address)(index) == index + 1);
}

/* The sum of the numbers after any of the keys, or with no keys the count of lines. */
static long scan(const char *path, const char *const *keys) {
    FILE *file = fopen(path, "r");
    require(file);
    long total = 0;
    for (char line[4096]; fgets(line, sizeof line, file);) {
        total += !keys;
        for (const char *const *key = keys; key && *key; key++)
            if (!strncmp(line, *key, strlen(*key)))
                total += strtol(line + strlen(*key), NULL, 10);
    }
    (void)fclose(file);
    return total;
}

/* Proportional sizes count a page once however often it is mapped. */
static double resident_bytes(void) {
    static const char *const keys[] = {"Pss_Anon:", "Pss_Shmem:", NULL};
    return 1024.0 * (double)scan("/proc/self/smaps_rollup", keys);
}

static void fill(engine_kind kind, attachment how, long count, result *out) {
    LLVMMemoryBufferRef object = compile_object();
    const engine subject = create_engine(kind, how);
    for (long i = 0; i < WARM_UP; i++)
        load(&subject, object, count + i);
    const double before = resident_bytes();
    const clock_t start = clock();
    while (out->loaded < count) {
        load(&subject, object, out->loaded);
        out->loaded++;
        if (out->loaded % SAMPLE_EVERY && out->loaded < count)
            continue;
        out->microseconds = 1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / (double)out->loaded;
        out->bytes = (resident_bytes() - before) / (double)out->loaded;
        out->mappings = scan("/proc/self/maps", NULL);
    }
}

static result measure(engine_kind kind, attachment how, long count) {
    result *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED);
    pid_t child = fork();
    require(child >= 0);
    if (!child) {
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        if (how == STOCK)
            close(STDERR_FILENO);
        fill(kind, how, count, shared);
        _exit(0);
    }
    require(waitpid(child, NULL, 0) == child);
    return *shared;
}

int main(int argc, char **argv) {
    static const char *const engines[] = {"mcjit", "orc-rtdyld", "orc-jitlink"};
    static const char *const attachments[] = {"stock", "attached", "attached, gdb"};
    const long count = argc > 1 ? strtol(argv[1], NULL, 10) : 100000;
    if (count < 1 || count > 9000000) {
        (void)fputs("usage: bench_llvm_modules [COUNT]\n", stderr);
        return 2;
    }
    LLVMLinkInMCJIT();
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    printf("LLVM %d\n%-12s %-14s %8s %9s %9s %9s %9s\n", bks_llvm_version(), "engine", "", "loaded",
           "mappings", "us each", "B each", "of stock");
    /* Before 19, stock LLJIT does not choose JITLink, and the C API cannot ask for it. */
    const engine_kind last = bks_llvm_version() >= 19 ? ORC_JITLINK : ORC_RTDYLD;
    bool whole = true;
    for (engine_kind kind = MCJIT; kind <= last; kind++) {
        double stock = 0;
        for (attachment how = STOCK; how <= ATTACHED_WITH_GDB; how++) {
            (void)fflush(stdout);
            const result found = measure(kind, how, count);
            stock = how == STOCK ? found.bytes : stock;
            whole &= how == STOCK || found.loaded == count;
            printf("%-12s %-14s %8ld %9ld %9.1f %9.0f %9.2f\n", engines[kind], attachments[how],
                   found.loaded, found.mappings, found.microseconds, found.bytes,
                   found.bytes / stock);
        }
    }
    return !whole;
}
