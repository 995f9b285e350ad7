#include "host.h"

#include <backstair/llvm.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Support.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LLVM_OPTIONS = 16 };

static const char *engine = "--orc-jitlink";
static LLVMCodeGenOptLevel level = LLVMCodeGenLevelDefault;
static const char *llvm_options[MOST_LLVM_OPTIONS] = {"example"};
static int llvm_option_count = 1;

static bks_jit *jit;
static LLVMContextRef context;
static LLVMExecutionEngineRef mcjit;
static LLVMOrcLLJITRef lljit;

void fail(const char *message) {
    (void)fflush(stdout);
    (void)fprintf(stderr, "%s\n", message);
    _Exit(1);
}

void check(bks_status status, const bks_error *error) {
    if (status != BKS_OK)
        fail(error ? error->message : bks_status_name(status));
}

static void check_llvm(LLVMErrorRef error) {
    if (error)
        fail(LLVMGetErrorMessage(error));
}

bool host_option(const char *argument) {
    if (!strcmp(argument, "--mcjit") || !strcmp(argument, "--orc-rtdyld") ||
        !strcmp(argument, "--orc-jitlink"))
        engine = argument;
    else if (!strcmp(argument, "-O0") || !strcmp(argument, "-O2"))
        level = argument[2] == '0' ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault;
    else if (argument[0] == '-' && argument[1] != '-' && llvm_option_count < MOST_LLVM_OPTIONS)
        llvm_options[llvm_option_count++] = argument;
    else
        return false;
    return true;
}

static LLVMTargetMachineRef create_machine(void) {
    char *triple = LLVMGetDefaultTargetTriple();
    LLVMTargetRef target;
    char *why;
    if (LLVMGetTargetFromTriple(triple, &target, &why))
        fail(why);
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(target, triple, "", "", level,
                                                           LLVMRelocPIC, LLVMCodeModelJITDefault);
    LLVMDisposeMessage(triple);
    return machine;
}

static void run_passes(LLVMModuleRef module, const char *passes) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    check_llvm(LLVMRunPasses(module, passes, NULL, options));
    LLVMDisposePassBuilderOptions(options);
}

static void start_mcjit(LLVMModuleRef module) {
    struct LLVMMCJITCompilerOptions options;
    LLVMInitializeMCJITCompilerOptions(&options, sizeof options);
    options.OptLevel = level;
    bks_error error;
    check(bks_llvm_create_mcjit(jit, module, &options, &mcjit, &error), &error);
}

static void start_orc(LLVMModuleRef module, const host_import *imports) {
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    LLVMOrcLLJITBuilderSetJITTargetMachineBuilder(
        builder, LLVMOrcJITTargetMachineBuilderCreateFromTargetMachine(create_machine()));
    bks_llvm_linker linker =
        strcmp(engine, "--orc-rtdyld") == 0 ? BKS_LLVM_RUNTIME_DYLD : BKS_LLVM_JITLINK;
    bks_error error;
    check(bks_llvm_attach_lljit(jit, builder, linker, &error), &error);
    check_llvm(LLVMOrcCreateLLJIT(&lljit, builder));
    LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(lljit);
    for (const host_import *import = imports; import->name; import++) {
        LLVMOrcCSymbolMapPair symbol = {LLVMOrcLLJITMangleAndIntern(lljit, import->name),
                                        {(uintptr_t)import->function, {0, 0}}};
        check_llvm(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(&symbol, 1)));
    }
    /* Only one thread compiles, so any context will do as the module's lock. */
    LLVMOrcThreadSafeContextRef lock = LLVMOrcCreateNewThreadSafeContext();
    check_llvm(LLVMOrcLLJITAddLLVMIRModule(lljit, library,
                                           LLVMOrcCreateNewThreadSafeModule(module, lock)));
    LLVMOrcDisposeThreadSafeContext(lock);
}

bks_jit *host_compile(const char *ir, const char *passes, const host_import *imports) {
    LLVMParseCommandLineOptions(llvm_option_count, llvm_options, "");
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    context = LLVMContextCreate();
    LLVMModuleRef module;
    char *why;
    if (LLVMParseIRInContext(context,
                             LLVMCreateMemoryBufferWithMemoryRangeCopy(ir, strlen(ir), "ir"),
                             &module, &why))
        fail(why);
    if (level != LLVMCodeGenLevelNone)
        run_passes(module, "default<O2>");
    if (passes)
        run_passes(module, passes);
    bks_llvm_add_unwind_tables(module);

    bks_error error;
    check(bks_jit_create(NULL, &jit, &error), &error);
    if (strcmp(engine, "--mcjit") != 0) {
        start_orc(module, imports);
        return jit;
    }
    for (const host_import *import = imports; import->name; import++)
        LLVMAddSymbol(import->name, (void *)(uintptr_t)import->function);
    start_mcjit(module);
    return jit;
}

uintptr_t host_find(const char *name) {
    LLVMOrcExecutorAddress address = 0;
    char *why;
    if (lljit)
        check_llvm(LLVMOrcLLJITLookup(lljit, &address, name));
    else
        address = LLVMGetFunctionAddress(mcjit, name);
    if (mcjit && LLVMExecutionEngineGetErrMsg(mcjit, &why))
        fail(why);
    if (!address)
        fail("the module lacks a function that is asked for");
    return address;
}

void host_close(void) {
    if (lljit)
        check_llvm(LLVMOrcDisposeLLJIT(lljit));
    else
        LLVMDisposeExecutionEngine(mcjit);
    LLVMContextDispose(context);
    bks_jit_destroy(jit);
}
