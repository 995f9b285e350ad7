#include "program.h"

#include <backstair/crash.h>
#include <backstair/llvm.h>
#include <backstair/stackmap.h>
#include <inttypes.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    exit(1);
}

LLVMModuleRef build_module(LLVMContextRef context) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext("example", context);
    LLVMTypeRef i64 = LLVMInt64TypeInContext(context);
    LLVMTypeRef i32 = LLVMInt32TypeInContext(context);
    LLVMTypeRef nothing = LLVMVoidTypeInContext(context);
    LLVMTypeRef callback = LLVMFunctionType(nothing, NULL, 0, false);
    LLVMTypeRef marker = LLVMFunctionType(nothing, (LLVMTypeRef[]){i64, i32}, 2, true);
    LLVMValueRef twice = LLVMAddFunction(
        module, "twice",
        LLVMFunctionType(i64, (LLVMTypeRef[]){i64, LLVMPointerType(callback, 0)}, 2, false));

    LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, twice, ""));
    LLVMValueRef x = LLVMGetParam(twice, 0);
    LLVMBuildCall2(builder, marker, LLVMAddFunction(module, "llvm.experimental.stackmap", marker),
                   (LLVMValueRef[]){LLVMConstInt(i64, 42, false), LLVMConstNull(i32), x}, 3, "");
    LLVMBuildCall2(builder, callback, LLVMGetParam(twice, 1), NULL, 0, "");
    LLVMBuildRet(builder, LLVMBuildAdd(builder, x, x, ""));
    LLVMDisposeBuilder(builder);

    bks_llvm_add_unwind_tables(module);
    return module;
}

static void print_stack(void) { bks_crash_print_stack(NULL, NULL); }

void run(uint64_t twice) {
    const bks_site *site = bks_jit_find_site(bks_llvm_shared_jit(), 42, NULL);
    if (!site)
        fail("there is no stack map 42");
    printf("stack map 42 is at %s+%" PRIu32 "\n", site->function->name, site->offset);
    int64_t (*function)(int64_t, void (*)(void)) = (int64_t (*)(int64_t, void (*)(void)))twice;
    printf("twice(21) = %" PRId64 "\n", function(21, print_stack));
}
