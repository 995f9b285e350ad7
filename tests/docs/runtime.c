/* Runs report() from a bitcode file, on the JIT that the README's code creates. */
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

LLVMOrcLLJITRef create_jit(void);

int main(int argc, char **argv) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMOrcLLJITRef jit = create_jit();
    LLVMMemoryBufferRef bitcode;
    LLVMModuleRef module;
    char *message;
    if (!jit || argc != 2 ||
        LLVMCreateMemoryBufferWithContentsOfFile(argv[1], &bitcode, &message) ||
        LLVMParseBitcodeInContext2(LLVMContextCreate(), bitcode, &module))
        return 1;
    LLVMOrcThreadSafeModuleRef locked =
        LLVMOrcCreateNewThreadSafeModule(module, LLVMOrcCreateNewThreadSafeContext());
    LLVMOrcExecutorAddress report;
    if (LLVMOrcLLJITAddLLVMIRModule(jit, LLVMOrcLLJITGetMainJITDylib(jit), locked) ||
        LLVMOrcLLJITLookup(jit, &report, "report"))
        return 1;
    return ((int (*)(void))report)();
}
