/* A user's LLVM JIT, whose one function calls back through a patchpoint. */
#include <backstair/crash.h>
#include <backstair/llvm.h>
#include <backstair/stackmap.h>
#include <inttypes.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <stdio.h>
#include <stdlib.h>

enum { ID = 42, PATCHABLE_BYTES = 16, LIVE_VALUE = 1972 };

static void reached(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    const bks_site *site = bks_cursor_step(&cursor) == BKS_OK ? bks_site_at(NULL, &cursor) : NULL;
    uint64_t value;
    if (!site || bks_site_read(site, 0, &cursor, &value) != BKS_OK)
        exit(1);
    printf("patchpoint %" PRIu64 " in %s has the live value %" PRIu64 "\n", site->id,
           site->function->name, value);
    bks_crash_print_stack(NULL, NULL);
}

static LLVMModuleRef build_module(LLVMContextRef context) {
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext("user", context);
    LLVMTypeRef i64 = LLVMInt64TypeInContext(context), i32 = LLVMInt32TypeInContext(context);
    LLVMTypeRef nothing = LLVMVoidTypeInContext(context);
    LLVMTypeRef pointer = LLVMPointerType(LLVMInt8TypeInContext(context), 0);
    LLVMTypeRef type = LLVMFunctionType(nothing, (LLVMTypeRef[]){i64, i32, pointer, i32}, 4, true);
    LLVMValueRef holder = LLVMAddFunction(module, "holder", LLVMFunctionType(i64, &i64, 1, 0));
    LLVMValueRef arguments[] = {
        LLVMConstInt(i64, ID, false), LLVMConstInt(i32, PATCHABLE_BYTES, false),
        LLVMConstIntToPtr(LLVMConstInt(i64, (uintptr_t)reached, false), pointer),
        LLVMConstNull(i32), LLVMGetParam(holder, 0)};
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, holder, ""));
    LLVMBuildCall2(builder, type,
                   LLVMAddFunction(module, "llvm.experimental.patchpoint.void", type), arguments,
                   sizeof arguments / sizeof(LLVMValueRef), "");
    LLVMBuildRet(builder, LLVMGetParam(holder, 0));
    bks_llvm_add_unwind_tables(module);
    return module;
}

int main(void) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMExecutionEngineRef engine;
    struct LLVMMCJITCompilerOptions options;
    LLVMInitializeMCJITCompilerOptions(&options, sizeof options);
    options.OptLevel = 2; /* otherwise the value is recorded in a register that calls destroy */
    bks_error error;
    if (bks_llvm_create_mcjit(NULL, build_module(LLVMContextCreate()), &options, &engine, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    (void)((int64_t (*)(int64_t))LLVMGetFunctionAddress(engine, "holder"))(LIVE_VALUE);
    return 0;
}
