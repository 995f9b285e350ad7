#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm/ExecutionEngine/ExecutionEngine.h>
#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/ExecutionEngine/ObjectCache.h>

#include "engine/runtime_dyld.h"

namespace backstair {
namespace {

/* The engine owns its memory manager alone, so that is its listener and its cache too. */
class McjitMemory final : public DyldMemory, llvm::JITEventListener, llvm::ObjectCache {
  public:
    using DyldMemory::DyldMemory;
    using DyldMemory::notifyObjectLoaded;
    ~McjitMemory() override { forget_attachment(engine); }

    void attach(llvm::ExecutionEngine &owner) {
        engine = &owner;
        note_arena(engine, jit);
        /* Debuggers would see each object twice. */
        owner.UnregisterJITEventListener(createGDBRegistrationListener());
        owner.RegisterJITEventListener(this);
    }

    void become_cache() { engine->setObjectCache(this); }

    /* This is how a builder's manager meets its engine, just before the listeners are called. */
    void notifyObjectLoaded(llvm::ExecutionEngine *owner,
                            const llvm::object::ObjectFile &) override {
        if (!engine)
            attach(*owner);
    }

    /* MCJIT ignores the result, so the failure goes where it puts its own. */
    bool finalizeMemory(std::string *message) override {
        return DyldMemory::finalizeMemory(
            engine ? &const_cast<std::string &>(engine->getErrorMessage()) : message);
    }

  private:
    void notifyObjectLoaded(ObjectKey, const llvm::object::ObjectFile &object,
                            const llvm::RuntimeDyld::LoadedObjectInfo &info) override {
        identify(object, info);
    }

    /* Only a cache sees an object before RuntimeDyld does. The buffer is the compiler's own. */
    void notifyObjectCompiled(const llvm::Module *, llvm::MemoryBufferRef object) override {
        bks_llvm_prepare(const_cast<char *>(object.getBufferStart()), object.getBufferSize());
    }

    /* And only a cache sees each module before it is compiled. */
    std::unique_ptr<llvm::MemoryBuffer> getObject(const llvm::Module *module) override {
        if (engine->getTargetMachine()->getTargetTriple().isOSBinFormatCOFF())
            ask_for_codeview(const_cast<llvm::Module &>(*module));
        return nullptr;
    }

    llvm::ExecutionEngine *engine = nullptr;
};

} // namespace
} // namespace backstair

bks_status bks_llvm_create_mcjit(bks_jit *jit, LLVMModuleRef module,
                                 const LLVMMCJITCompilerOptions *options,
                                 LLVMExecutionEngineRef *engine, bks_error *error) {
    /* Another release's module cannot even be freed. */
    bks_status status = backstair::prepare(jit, BKS_LLVM_CALLER, nullptr, error);
    if (status == BKS_ERROR_MISMATCH)
        return status;
    LLVMMCJITCompilerOptions ours;
    LLVMInitializeMCJITCompilerOptions(&ours, sizeof ours);
    if (options)
        ours = *options;
    if (ours.MCJMM)
        status = bks_fail(error, BKS_ERROR_ARGUMENT,
                          "the options name a memory manager already: create the engine, and give "
                          "it to bks_llvm_attach_engine()");
    if (status != BKS_OK) {
        LLVMDisposeModule(module);
        return status;
    }
    LLVMLinkInMCJIT();
    auto *memory = new backstair::McjitMemory(jit);
    ours.MCJMM = llvm::wrap(static_cast<llvm::RTDyldMemoryManager *>(memory));
    char *message = nullptr;
    if (LLVMCreateMCJITCompilerForModule(engine, module, &ours, sizeof ours, &message)) {
        status = bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s", message);
        LLVMDisposeMessage(message);
        return status;
    }
    memory->attach(*llvm::unwrap(*engine));
    memory->become_cache();
    return BKS_OK;
}

bks_status bks_llvm_create_memory_manager(bks_jit *jit, LLVMMCJITMemoryManagerRef *manager,
                                          bks_error *error) {
    BKS_TRY(backstair::prepare(jit, BKS_LLVM_CALLER, nullptr, error));
    *manager =
        llvm::wrap(static_cast<llvm::RTDyldMemoryManager *>(new backstair::McjitMemory(jit)));
    return BKS_OK;
}
