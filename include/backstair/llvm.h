/* Describes the code that LLVM's JITs generate to a bks_jit, with its names, unwind tables, stack
 * maps and debug information. Link backstair-llvm, built against the LLVM that the program uses: a
 * call that finds another gives BKS_ERROR_MISMATCH.
 *
 * bks_llvm_attach_engine() and bks_llvm_attach_layer() leave the code in your engine's memory. The
 * other ways put it in the JIT's arena.
 *
 * The types are those of LLVM's C API, spelled out so that this header needs none of LLVM's.
 *
 * A `jit` must outlive the engines that use it. NULL stands for bks_llvm_shared_jit(). */
#ifndef BACKSTAIR_LLVM_H
#define BACKSTAIR_LLVM_H

#include <backstair/jit.h>

#ifdef _WIN32
#define BKS_LLVM_API /* the adapter is a static library there */
#else
#define BKS_LLVM_API BKS_API
#endif

BKS_BEGIN_DECLS

struct LLVMOpaqueModule;
struct LLVMOpaqueExecutionEngine;
struct LLVMMCJITCompilerOptions;
struct LLVMOpaqueMCJITMemoryManager;
struct LLVMOrcOpaqueExecutionSession;
struct LLVMOrcOpaqueLLJITBuilder;
struct LLVMOrcOpaqueObjectLayer;

/* An llvm::orc::LLLazyJITBuilder, which LLVM's C API lacks. */
typedef struct bks_llvm_lazy_builder bks_llvm_lazy_builder;

typedef enum bks_llvm_linker BKS_INT_ENUM {
    BKS_LLVM_JITLINK = 0,
    BKS_LLVM_RUNTIME_DYLD = 1 /* the only one for COFF objects */
} bks_llvm_linker;

/* Attaches to an MCJIT engine that exists, and picks up the ELF objects that it has loaded so far.
 * Disposing of the engine retires its regions. A later object that cannot be described shows in
 * LLVMExecutionEngineGetErrMsg(). A second call changes nothing. Exclusive, for the engine and its
 * modules. */
BKS_LLVM_API bks_status bks_llvm_attach_engine(bks_jit *jit,
                                               struct LLVMOpaqueExecutionEngine *engine,
                                               bks_error *error);

/* Attaches to an ORC RTDyldObjectLinkingLayer or ObjectLinkingLayer that exists, for the objects
 * that it links from now on. Call it after adding your own listeners, callbacks and plugins.
 * Removing an object retires its regions. A second call changes nothing. Exclusive, for the layer.
 */
BKS_LLVM_API bks_status bks_llvm_attach_layer(bks_jit *jit, struct LLVMOrcOpaqueObjectLayer *layer,
                                              bks_error *error);

/* A memory manager for one MCJIT engine, which takes it over: give it to an EngineBuilder, or put
 * it in LLVMMCJITCompilerOptions. Thread-safe. */
BKS_LLVM_API bks_status bks_llvm_create_memory_manager(
    bks_jit *jit, struct LLVMOpaqueMCJITMemoryManager **manager, bks_error *error);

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

/* Sets the builder's object linking layer, so call it last: LLVMOrcCreateLLJIT() fails if that was
 * replaced. The IR and object transform layers stay yours. Removing a resource tracker, or
 * disposing of the LLJIT, retires its regions. Exclusive, for the builder. */
BKS_LLVM_API bks_status bks_llvm_attach_lljit(bks_jit *jit,
                                              struct LLVMOrcOpaqueLLJITBuilder *builder,
                                              bks_llvm_linker linker, bks_error *error);

/* The same for an LLLazyJIT. On Linux it also sets the builder's stubs and call-through
 * manager, so that traces cross them. Exclusive, for the builder. */
BKS_LLVM_API bks_status bks_llvm_attach_lazy_lljit(bks_jit *jit, bks_llvm_lazy_builder *builder,
                                                   bks_llvm_linker linker, bks_error *error);

/* An object linking layer for a session that you have built yourself. It is yours to free, after
 * the session has ended. For JITLink, compile position-independent code. Thread-safe. */
BKS_LLVM_API bks_status bks_llvm_create_layer(bks_jit *jit,
                                              struct LLVMOrcOpaqueExecutionSession *session,
                                              bks_llvm_linker linker,
                                              struct LLVMOrcOpaqueObjectLayer **layer,
                                              bks_error *error);

/* Gives every function that the module defines the `uwtable` attribute. Without it LLVM emits no
 * table for a `nounwind` function, and it has to be derived. Exclusive, for the module's context.
 */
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
class ExecutionEngine;
class Module;
class RTDyldMemoryManager;
namespace orc {
class ExecutionSession;
class LLJITBuilder;
class LLLazyJITBuilder;
class ObjectLayer;
} // namespace orc
} // namespace llvm

inline bks_status bks_llvm_attach_engine(bks_jit *jit, llvm::ExecutionEngine &engine,
                                         bks_error *error) {
    return bks_llvm_attach_engine(jit, reinterpret_cast<LLVMOpaqueExecutionEngine *>(&engine),
                                  error);
}

inline bks_status bks_llvm_attach_layer(bks_jit *jit, llvm::orc::ObjectLayer &layer,
                                        bks_error *error) {
    return bks_llvm_attach_layer(jit, reinterpret_cast<LLVMOrcOpaqueObjectLayer *>(&layer), error);
}

/* `manager` is a std::unique_ptr<llvm::RTDyldMemoryManager>. */
template <typename Pointer, typename = typename Pointer::element_type>
bks_status bks_llvm_create_memory_manager(bks_jit *jit, Pointer &manager, bks_error *error) {
    LLVMOpaqueMCJITMemoryManager *made = nullptr;
    bks_status status = bks_llvm_create_memory_manager(jit, &made, error);
    if (status == BKS_OK)
        manager.reset(reinterpret_cast<llvm::RTDyldMemoryManager *>(made));
    return status;
}

/* `layer` is a std::unique_ptr<llvm::orc::ObjectLayer>. */
template <typename Pointer>
bks_status bks_llvm_create_layer(bks_jit *jit, llvm::orc::ExecutionSession &session,
                                 bks_llvm_linker linker, Pointer &layer, bks_error *error) {
    LLVMOrcOpaqueObjectLayer *made = nullptr;
    bks_status status = bks_llvm_create_layer(
        jit, reinterpret_cast<LLVMOrcOpaqueExecutionSession *>(&session), linker, &made, error);
    if (status == BKS_OK)
        layer.reset(reinterpret_cast<llvm::orc::ObjectLayer *>(made));
    return status;
}

inline bks_status bks_llvm_attach_lljit(bks_jit *jit, llvm::orc::LLLazyJITBuilder &builder,
                                        bks_llvm_linker linker, bks_error *error) {
    return bks_llvm_attach_lazy_lljit(jit, reinterpret_cast<bks_llvm_lazy_builder *>(&builder),
                                      linker, error);
}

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
