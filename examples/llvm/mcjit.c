/* MCJIT: bks_llvm_create_mcjit() takes the place of LLVMCreateMCJITCompilerForModule(). */
#include <backstair/llvm.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>

#include "program.h"

int main(void) {
    LLVMContextRef context = LLVMContextCreate();
    LLVMExecutionEngineRef engine;
    bks_error error;
    if (bks_llvm_create_mcjit(NULL, build_module(context), NULL, &engine, &error) != BKS_OK)
        fail(error.message);

    uint64_t twice = LLVMGetFunctionAddress(engine, "twice");
    char *message;
    if (LLVMExecutionEngineGetErrMsg(engine, &message))
        fail(message);
    run(twice);

    LLVMDisposeExecutionEngine(engine);
    LLVMContextDispose(context);
    return 0;
}
