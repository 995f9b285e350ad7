/* The Linux side of shim.h. The tests link it with winegcc. */
#include "shim.h"

#include <llvm-c/Core.h>
#include <llvm-c/Support.h>
#include <stdlib.h>

#include "engine.h"

static const program_calls *program;
static llvm_engine engine;

void bks_llvm_prepare(void *object, size_t size) { program->prepare(object, size); }

bks_status bks_llvm_place(bks_jit *jit, bks_llvm_piece *pieces, size_t count, bks_region *region,
                          bks_error *error) {
    return program->place(jit, pieces, count, region, error);
}

bks_status bks_llvm_commit(bks_jit *jit, const bks_llvm_link *link, bks_error *error) {
    return program->commit(jit, link, error);
}

bks_status bks_jit_retire(bks_jit *jit, const bks_region *regions, size_t count, bks_error *error) {
    return program->retire(jit, regions, count, error);
}

/* The program always brings its own JIT. */
bks_status bks_jit_create(const bks_jit_options *options, bks_jit **jit, bks_error *error) {
    (void)options, (void)jit, (void)error;
    abort();
}

/* These are for the other ways of attaching. */
#define NEVER_CALLED(name)                                                                         \
    __asm__(".pushsection .text\n.globl " #name "\n" #name ": ud2\n.popsection")
NEVER_CALLED(bks_jit_reserve);
NEVER_CALLED(bks_llvm_adopt_stubs);
NEVER_CALLED(bks_llvm_commit_found_stubs);
NEVER_CALLED(bks_llvm_commit_resolver);
NEVER_CALLED(bks_llvm_commit_stubs);
NEVER_CALLED(bks_llvm_is_described);
NEVER_CALLED(bks_object_commit);
NEVER_CALLED(bks_object_destroy);
NEVER_CALLED(bks_target_read);
NEVER_CALLED(bks_target_self);

/* On Windows, LLJIT would find this machine by itself. */
static LLVMOrcLLJITBuilderRef windows_builder(void) {
    LLVMOrcJITTargetMachineBuilderRef machine;
    if (LLVMOrcJITTargetMachineBuilderDetectHost(&machine))
        abort();
    LLVMOrcJITTargetMachineBuilderSetTargetTriple(machine, "x86_64-pc-windows-msvc");
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    LLVMOrcLLJITBuilderSetJITTargetMachineBuilder(builder, machine);
    return builder;
}

static CROSSING const char *start(const char *engine_name, bks_jit *jit) {
    engine_kind kind;
    if (!engine_kind_named(engine_name, &kind) || !engine_init(&engine, ENGINE_MCJIT, jit))
        return "cannot start that engine";
    if (kind == ENGINE_MCJIT)
        return NULL;
    LLVMOrcLLJITBuilderRef builder = windows_builder();
    bks_llvm_linker linker = kind == ENGINE_ORC_JITLINK ? BKS_LLVM_JITLINK : BKS_LLVM_RUNTIME_DYLD;
    if (bks_llvm_attach_lljit(jit, builder, linker, &engine.error) != BKS_OK)
        return engine.error.message;
    LLVMErrorRef error = LLVMOrcCreateLLJIT(&engine.lljit, builder);
    return error ? LLVMGetErrorMessage(error) : NULL;
}

static CROSSING void define(const char *name, uint64_t address) {
    if (!engine.lljit) {
        LLVMAddSymbol(name, (void *)address);
        return;
    }
    LLVMOrcCSymbolMapPairs pair = calloc(1, sizeof *pair);
    if (!pair)
        abort();
    pair->Name = LLVMOrcLLJITMangleAndIntern(engine.lljit, name);
    pair->Sym.Address = address;
    if (LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(engine.lljit),
                              LLVMOrcAbsoluteSymbols(pair, 1)))
        abort();
    free(pair);
}

static CROSSING const char *add(const char *unix_path) {
    LLVMModuleRef module = engine_read(&engine, unix_path);
    return module && engine_add(&engine, module) ? NULL : engine.error.message;
}

static CROSSING const char *find(const char *name, uint64_t *address) {
    *address = engine_find(&engine, name);
    return *address ? NULL : engine.error.message;
}

static CROSSING void stop(void) { engine_deinit(&engine); }

shim_open_function shim_open;

CROSSING const shim_calls *shim_open(const program_calls *calls) {
    static const shim_calls ours = {start, define, add, find, stop};
    program = calls;
    return &ours;
}
