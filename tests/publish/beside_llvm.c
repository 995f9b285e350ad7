/* A stock MCJIT and backstair, in one process and on one stack. Each registers code before and
 * after the other, and LLVM withdraws some. The test links this in several ways. */
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Target.h>
#include <unistd.h>

#include "support/relay.h"
#include "waiting.h"

static void *add_to_llvm(const char *name, LLVMExecutionEngineRef *engine) {
    char text[512];
    snprintf(text, sizeof text,
             "define void @%s(i8** %%list) uwtable { %%next = load i8*, i8** %%list "
             "%%rest = getelementptr i8*, i8** %%list, i64 1 "
             "%%code = bitcast i8* %%next to void (i8**)* call void %%code(i8** %%rest) ret void }",
             name);
    LLVMModuleRef module;
    char *message;
    if (LLVMParseIRInContext(LLVMGetGlobalContext(),
                             LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), name),
                             &module, &message) ||
        LLVMCreateMCJITCompilerForModule(engine, module, NULL, 0, &message)) {
        fprintf(stderr, "%s\n", message);
        exit(1);
    }
    return (void *)LLVMGetFunctionAddress(*engine, name);
}

int main(void) {
    LLVMLinkInMCJIT();
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMExecutionEngineRef engines[4];
    void *list[5] = {[4] = (void *)wait_here};
    list[0] = add_to_llvm("llvm_early", &engines[0]);
    (void)add_to_llvm("llvm_gone", &engines[1]);
    bks_jit *jit = relay_jit(BKS_PUBLISH_GDB, 0);
    list[1] = relay_add(jit, "ours_early").code.address;
    (void)add_to_llvm("llvm_gone", &engines[2]);
    list[2] = add_to_llvm("llvm_late", &engines[3]);
    LLVMDisposeExecutionEngine(engines[1]);
    LLVMDisposeExecutionEngine(engines[2]);
    list[3] = relay_add(jit, "ours_late").code.address;
    relay_run(list);
    return 0;
}
