/* scattered ENGINE|stock: runs a chain of modules where no two mappings lie within 4 GiB, as in a
 * crowded address space. Prints the result, the JIT frames that the host sees from the end of the
 * chain, and how many of the calls between them are beyond the reach of ADRP. */
#include <backstair/backtrace.h>
#include <backstair/target.h>
#include <inttypes.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../tools/lli/engine.h"

enum { MODULES = 6, CAPACITY = 32 };
#define ADRP_REACH (UINT64_C(1) << 32)

/* This takes the place of libc's, for LLVM and for the library alike. */
void *scatter(void *address, size_t size, int access, int flags, int file,
              off_t offset) __asm__("mmap");
void *scatter(void *address, size_t size, int access, int flags, int file, off_t offset) {
    static _Atomic uint64_t next = UINT64_C(1) << 40;
    if (!(flags & MAP_FIXED))
        address = (void *)atomic_fetch_add(&next, 2 * ADRP_REACH);
    return (void *)syscall(SYS_mmap, address, size, access, flags, file, offset);
}

int64_t link0(int64_t index) {
    void *frames[CAPACITY];
    int count = bks_backtrace(frames, CAPACITY), in_jit = 0, far = 0;
    for (int i = 1; i < count; i++) {
        bks_module module;
        if (bks_target_find_module(bks_target_self(), (uintptr_t)frames[i], &module) != BKS_OK ||
            !(module.flags & BKS_MODULE_JIT))
            continue;
        in_jit++;
        far += (uint64_t)llabs((intptr_t)frames[i] - (intptr_t)frames[i - 1]) > ADRP_REACH;
    }
    printf("frames=%d far=%d\n", in_jit, far);
    return index;
}

/* Each has code, constants and data, and enough of that to outgrow the arena's first chunks. */
static LLVMModuleRef make_module(const llvm_engine *engine, int number) {
    char text[1024];
    (void)snprintf(text, sizeof text,
                   "@table = internal constant [2 x i64] [i64 0, i64 %d]\n"
                   "@word = internal global i64 1000\n"
                   "@bulk = internal global [5000000 x i8] zeroinitializer\n"
                   "declare i64 @link%d(i64)\n"
                   "define i64 @link%d(i64 %%index) uwtable {\n"
                   "  %%inner = call i64 @link%d(i64 %%index)\n"
                   "  %%place = getelementptr i64, ptr @table, i64 %%index\n"
                   "  %%constant = load i64, ptr %%place\n"
                   "  %%variable = load volatile i64, ptr @word\n"
                   "  store volatile i8 1, ptr @bulk\n"
                   "  %%own = add i64 %%constant, %%variable\n"
                   "  %%sum = add i64 %%own, %%inner\n"
                   "  ret i64 %%sum\n"
                   "}\n",
                   number, number - 1, number, number - 1);
    LLVMModuleRef module;
    char *message;
    LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "m");
    if (LLVMParseIRInContext(engine->context, buffer, &module, &message))
        abort();
    return module;
}

/* The small code model is the one that reaches data with ADRP. JITLink has it by default. */
static bool create_mcjit(llvm_engine *engine, bool is_stock) {
    struct LLVMMCJITCompilerOptions options;
    LLVMInitializeMCJITCompilerOptions(&options, sizeof options);
    options.CodeModel = LLVMCodeModelSmall;
    LLVMModuleRef empty = LLVMModuleCreateWithNameInContext("empty", engine->context);
    char *message;
    return is_stock ? !LLVMCreateMCJITCompilerForModule(&engine->mcjit, empty, &options,
                                                        sizeof options, &message)
                    : bks_llvm_create_mcjit(NULL, empty, &options, &engine->mcjit, NULL) == BKS_OK;
}

int main(int argc, char **argv) {
    engine_kind kind = ENGINE_MCJIT;
    llvm_engine engine;
    bool is_stock = argc == 2 && !engine_kind_named(argv[1], &kind);
    if (!engine_init(&engine, kind, NULL) ||
        (kind == ENGINE_MCJIT && !create_mcjit(&engine, is_stock)))
        return 2;
    for (int number = 1; number <= MODULES; number++)
        if (!engine_add(&engine, make_module(&engine, number)))
            return 2;
    char name[16];
    (void)snprintf(name, sizeof name, "link%d", MODULES);
    int64_t (*last)(int64_t) = (int64_t (*)(int64_t))engine_find(&engine, name);
    if (!last)
        return 2;
    puts("linked");
    (void)fflush(stdout);
    printf("result=%" PRId64 "\n", last(1));
    engine_deinit(&engine);
    return 0;
}
