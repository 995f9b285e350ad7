#include "engine.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm/Config/llvm-config.h>
#include <stdio.h>
#include <string.h>

bool engine_kind_named(const char *name, engine_kind *kind) {
    static const char *const names[] = {[ENGINE_MCJIT] = "mcjit",
                                        [ENGINE_ORC_RTDYLD] = "orc-rtdyld",
                                        [ENGINE_ORC_JITLINK] = "orc-jitlink"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!strcmp(name, names[i])) {
            *kind = (engine_kind)i;
            return true;
        }
    }
    return false;
}

static bool fail(llvm_engine *engine, const char *what, const char *why) {
    char *message = engine->error.message;
    (void)snprintf(message, sizeof engine->error.message, "%s: %s", what, why);
    for (size_t length = strlen(message); length && message[length - 1] == '\n';)
        message[--length] = 0;
    return false;
}

static bool fail_and_free(llvm_engine *engine, const char *what, char *why) {
    fail(engine, what, why);
    LLVMDisposeMessage(why);
    return false;
}

static bool succeeded(llvm_engine *engine, const char *what, LLVMErrorRef error) {
    if (!error)
        return true;
    char *why = LLVMGetErrorMessage(error);
    fail(engine, what, why);
    LLVMDisposeErrorMessage(why);
    return false;
}

static bool create_lljit(llvm_engine *engine, bks_llvm_linker linker) {
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    if (bks_llvm_attach_lljit(engine->jit, builder, linker, &engine->error) != BKS_OK) {
        LLVMOrcDisposeLLJITBuilder(builder);
        return false;
    }
    LLVMOrcDefinitionGeneratorRef process;
    if (!succeeded(engine, "cannot create the JIT", LLVMOrcCreateLLJIT(&engine->lljit, builder)) ||
        !succeeded(engine, "cannot search this process",
                   LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(
                       &process, LLVMOrcLLJITGetGlobalPrefix(engine->lljit), NULL, NULL)))
        return false;
    LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(engine->lljit), process);
    return true;
}

bool engine_init(llvm_engine *engine, engine_kind kind, bks_jit *jit) {
    *engine = (llvm_engine){.jit = jit};
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMInitializeNativeAsmParser();
#if LLVM_VERSION_MAJOR >= 21
    engine->context = LLVMContextCreate();
    engine->shared_context = LLVMOrcCreateNewThreadSafeContextFromLLVMContext(engine->context);
#else
    engine->shared_context = LLVMOrcCreateNewThreadSafeContext();
    engine->context = LLVMOrcThreadSafeContextGetContext(engine->shared_context);
#endif
    return kind == ENGINE_MCJIT ||
           create_lljit(engine,
                        kind == ENGINE_ORC_JITLINK ? BKS_LLVM_JITLINK : BKS_LLVM_RUNTIME_DYLD);
}

void engine_deinit(llvm_engine *engine) {
    if (engine->mcjit)
        LLVMDisposeExecutionEngine(engine->mcjit);
    if (engine->lljit)
        LLVMConsumeError(LLVMOrcDisposeLLJIT(engine->lljit));
    LLVMOrcDisposeThreadSafeContext(engine->shared_context);
}

LLVMModuleRef engine_read(llvm_engine *engine, const char *path) {
    LLVMMemoryBufferRef buffer;
    LLVMModuleRef module;
    char *why = NULL;
    if (LLVMCreateMemoryBufferWithContentsOfFile(path, &buffer, &why)) {
        fail_and_free(engine, "cannot read it", why);
        return NULL;
    }
    if (LLVMParseIRInContext(engine->context, buffer, &module, &why)) {
        fail_and_free(engine, "cannot parse it", why);
        return NULL;
    }
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &why)) {
        fail_and_free(engine, "the IR is not valid", why);
        LLVMDisposeModule(module);
        return NULL;
    }
    LLVMDisposeMessage(why);
    return module;
}

bool engine_add(llvm_engine *engine, LLVMModuleRef module) {
    if (engine->lljit)
        return succeeded(engine, "cannot add it",
                         LLVMOrcLLJITAddLLVMIRModule(
                             engine->lljit, LLVMOrcLLJITGetMainJITDylib(engine->lljit),
                             LLVMOrcCreateNewThreadSafeModule(module, engine->shared_context)));
    if (engine->mcjit) {
        LLVMAddModule(engine->mcjit, module);
        return true;
    }
    struct LLVMMCJITCompilerOptions options;
    LLVMInitializeMCJITCompilerOptions(&options, sizeof options);
    options.OptLevel = 2; /* as ORC has it */
    return bks_llvm_create_mcjit(engine->jit, module, &options, &engine->mcjit, &engine->error) ==
           BKS_OK;
}

uint64_t engine_find(llvm_engine *engine, const char *name) {
    uint64_t address = 0;
    if (engine->lljit)
        return succeeded(engine, "cannot link it",
                         LLVMOrcLLJITLookup(engine->lljit, &address, name))
                   ? address
                   : 0;
    address = LLVMGetFunctionAddress(engine->mcjit, name);
    char *why;
    if (LLVMExecutionEngineGetErrMsg(engine->mcjit, &why))
        return fail_and_free(engine, "cannot link it", why);
    return address ? address : fail(engine, "no such function", name);
}
