/* LLVM's three JITs behind one interface, each with the library attached. */
#ifndef LLI_ENGINE_H
#define LLI_ENGINE_H

#include <backstair/llvm.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/LLJIT.h>

typedef enum engine_kind { ENGINE_MCJIT, ENGINE_ORC_RTDYLD, ENGINE_ORC_JITLINK } engine_kind;

typedef struct llvm_engine {
    bks_jit *jit;
    LLVMContextRef context;
    LLVMExecutionEngineRef mcjit; /* made with the first module */
    LLVMOrcLLJITRef lljit;
    LLVMOrcThreadSafeContextRef shared_context;
    bks_error error; /* why the last call failed */
} llvm_engine;

/* From a name such as "orc-jitlink". */
bool engine_kind_named(const char *name, engine_kind *kind);

/* Undefined symbols will be sought in this process. Call engine_deinit() even if it fails. */
bool engine_init(llvm_engine *engine, engine_kind kind, bks_jit *jit);
void engine_deinit(llvm_engine *engine);

/* Parses and verifies text or bitcode. Returns NULL on failure. */
LLVMModuleRef engine_read(llvm_engine *engine, const char *path);

/* Consumes the module. */
bool engine_add(llvm_engine *engine, LLVMModuleRef module);

/* Compiles what it must. Returns 0 on failure. */
uint64_t engine_find(llvm_engine *engine, const char *name);

#endif
