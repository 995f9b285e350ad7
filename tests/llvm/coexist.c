/* Stock MCJIT engines, which register with debuggers themselves, beside ours. It calls checkpoint()
 * after each change. The argument is a module with one function. */
#include <llvm-c/Core.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

__attribute__((noinline)) void checkpoint(void) { __asm__ volatile(""); }

static LLVMModuleRef read_as(llvm_engine *engine, const char *path, const char *name) {
    LLVMModuleRef module = engine_read(engine, path);
    if (!module)
        abort();
    LLVMSetValueName2(LLVMGetFirstFunction(module), name, strlen(name));
    return module;
}

static void load(llvm_engine *engine, engine_kind kind, const char *path, const char *name) {
    if (!engine_init(engine, kind, NULL) || !engine_add(engine, read_as(engine, path, name)) ||
        !engine_find(engine, name))
        abort();
}

static void load_stock(llvm_engine *engine, const char *path, const char *name) {
    char *message;
    if (!engine_init(engine, ENGINE_MCJIT, NULL) ||
        LLVMCreateMCJITCompilerForModule(&engine->mcjit, read_as(engine, path, name), NULL, 0,
                                         &message) ||
        !engine_find(engine, name))
        abort();
}

int main(int argc, char **argv) {
    llvm_engine early, late, mcjit, rtdyld, jitlink;
    const char *path = argv[argc - 1];
    load_stock(&early, path, "jit_early");
    checkpoint();
    load(&mcjit, ENGINE_MCJIT, path, "jit_mcjit");
    load(&rtdyld, ENGINE_ORC_RTDYLD, path, "jit_rtdyld");
    load(&jitlink, ENGINE_ORC_JITLINK, path, "jit_jitlink");
    checkpoint();
    load_stock(&late, path, "jit_late");
    checkpoint();
    engine_deinit(&early);
    engine_deinit(&mcjit);
    checkpoint();
    engine_deinit(&jitlink);
    engine_deinit(&late);
    engine_deinit(&rtdyld);
    checkpoint();
    return 0;
}
