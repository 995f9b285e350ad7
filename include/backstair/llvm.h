/* Puts the code that LLVM's JITs generate in a bks_jit, with its names, unwind tables, stack maps
 * and debug information. Link backstair-llvm, built against the LLVM that the program uses.
 *
 * The types are those of LLVM's C API, spelled out so that this header needs none of LLVM's.
 *
 * A `jit` must outlive the engines that use it. NULL stands for bks_llvm_shared_jit(). */
#ifndef BACKSTAIR_LLVM_H
#define BACKSTAIR_LLVM_H

#include <backstair/jit.h>

#ifdef _WIN32
#ifdef BKS_BUILDING_LLVM_DLL
#define BKS_LLVM_API __declspec(dllexport)
#else
#define BKS_LLVM_API
#endif
#else
#define BKS_LLVM_API BKS_API
#endif

BKS_BEGIN_DECLS

struct LLVMOpaqueModule;
struct LLVMOpaqueExecutionEngine;
struct LLVMMCJITCompilerOptions;
struct LLVMOrcOpaqueLLJITBuilder;

typedef enum bks_llvm_linker BKS_INT_ENUM {
    BKS_LLVM_JITLINK = 0,
    BKS_LLVM_RUNTIME_DYLD = 1 /* the only one for COFF objects */
} bks_llvm_linker;

/* Takes the place of LLVMCreateMCJITCompilerForModule(), and like it consumes the module whether it
 * succeeds or not. `options` may be NULL, and must not name a memory manager.
 *
 * Disposing of the engine retires its regions. LLVMRemoveModule() only hands the IR back, so that
 * module's code stays. MCJIT has one way to report an object that it could not load: ask
 * LLVMExecutionEngineGetErrMsg() before you run newly generated code. Thread-safe. */
BKS_LLVM_API bks_status bks_llvm_create_mcjit(bks_jit *jit, struct LLVMOpaqueModule *module,
                                              const struct LLVMMCJITCompilerOptions *options,
                                              struct LLVMOpaqueExecutionEngine **engine,
                                              bks_error *error);

/* Sets the builder's object linking layer, so call it last before LLVMOrcCreateLLJIT(). The IR and
 * object transform layers stay yours. Removing a resource tracker, or disposing of the LLJIT,
 * retires its regions. Exclusive, for the builder. */
BKS_LLVM_API bks_status bks_llvm_attach_lljit(bks_jit *jit,
                                              struct LLVMOrcOpaqueLLJITBuilder *builder,
                                              bks_llvm_linker linker, bks_error *error);

/* Gives every function that the module defines the `uwtable` attribute. Without it LLVM emits no
 * table for a `nounwind` function, and traces stop there. Exclusive, for the module's context. */
BKS_LLVM_API void bks_llvm_add_unwind_tables(struct LLVMOpaqueModule *module);

/* A JIT for the whole process, with the default options and BKS_PUBLISH_GDB. It is made on first
 * use and must not be destroyed. Returns NULL if it cannot be made. Thread-safe. */
BKS_LLVM_API bks_jit *bks_llvm_shared_jit(void);

/* The major version of LLVM that the library was built against. Signal-safe. */
BKS_LLVM_API int bks_llvm_version(void);

BKS_END_DECLS

/* The same for the classes of LLVM's C++ API, which the handles of its C API point to. */
#ifdef __cplusplus
extern "C++" {
namespace llvm {
class Module;
namespace orc {
class LLJITBuilder;
}
} // namespace llvm

inline bks_status bks_llvm_attach_lljit(bks_jit *jit, llvm::orc::LLJITBuilder &builder,
                                        bks_llvm_linker linker, bks_error *error) {
    return bks_llvm_attach_lljit(jit, reinterpret_cast<LLVMOrcOpaqueLLJITBuilder *>(&builder),
                                 linker, error);
}

inline void bks_llvm_add_unwind_tables(llvm::Module &module) {
    bks_llvm_add_unwind_tables(reinterpret_cast<LLVMOpaqueModule *>(&module));
}
}
#endif
#endif
