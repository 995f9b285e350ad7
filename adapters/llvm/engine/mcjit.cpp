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

    void attach(llvm::ExecutionEngine &owner) {
        engine = &owner;
        /* Debuggers would see each object twice. */
        owner.UnregisterJITEventListener(createGDBRegistrationListener());
        owner.RegisterJITEventListener(this);
        owner.setObjectCache(this);
    }

    /* MCJIT ignores the result, so the failure goes where it puts its own. */
    bool finalizeMemory(std::string *) override {
        return DyldMemory::finalizeMemory(&const_cast<std::string &>(engine->getErrorMessage()));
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

    std::unique_ptr<llvm::MemoryBuffer> getObject(const llvm::Module *) override { return nullptr; }

    llvm::ExecutionEngine *engine = nullptr;
};

} // namespace
} // namespace backstair

bks_status bks_llvm_create_mcjit(bks_jit *jit, LLVMModuleRef module,
                                 const LLVMMCJITCompilerOptions *options,
                                 LLVMExecutionEngineRef *engine, bks_error *error) {
    LLVMMCJITCompilerOptions ours;
    LLVMInitializeMCJITCompilerOptions(&ours, sizeof ours);
    if (options)
        ours = *options;
    bks_status status = ours.MCJMM ? bks_fail(error, BKS_ERROR_ARGUMENT,
                                              "the options name a memory manager already")
                                   : backstair::choose_jit(jit, error);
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
    return BKS_OK;
}
