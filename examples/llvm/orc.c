/* ORC: one call on the builder. LINKER is BKS_LLVM_JITLINK or BKS_LLVM_RUNTIME_DYLD. */
#include <backstair/llvm.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include "program.h"

static void check(LLVMErrorRef error) {
    if (error)
        fail(LLVMGetErrorMessage(error));
}

int main(void) {
    LLVMContextRef context = LLVMContextCreate();
    LLVMModuleRef module = build_module(context);

    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    bks_error error;
    if (bks_llvm_attach_lljit(NULL, builder, LINKER, &error) != BKS_OK)
        fail(error.message);
    LLVMOrcLLJITRef lljit;
    check(LLVMOrcCreateLLJIT(&lljit, builder));

    /* With one thread, any context will do as the module's lock. */
    LLVMOrcThreadSafeContextRef lock = LLVMOrcCreateNewThreadSafeContext();
    check(LLVMOrcLLJITAddLLVMIRModule(lljit, LLVMOrcLLJITGetMainJITDylib(lljit),
                                      LLVMOrcCreateNewThreadSafeModule(module, lock)));
    LLVMOrcExecutorAddress twice;
    check(LLVMOrcLLJITLookup(lljit, &twice, "twice"));
    run(twice);

    check(LLVMOrcDisposeLLJIT(lljit));
    LLVMOrcDisposeThreadSafeContext(lock);
    LLVMContextDispose(context);
    return 0;
}
