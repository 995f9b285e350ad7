#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>

#include "engine/jitlink.h"
#include "engine/runtime_dyld.h"

namespace backstair {
namespace {

/* The layer makes an object's memory manager, loads the object and says so, all in one call. */
thread_local DyldMemory *loading;

class DyldLayer final : public llvm::orc::RTDyldObjectLinkingLayer {
  public:
    DyldLayer(llvm::orc::ExecutionSession &session, bks_jit *jit, bool is_coff, bool is_arm)
        : RTDyldObjectLinkingLayer(session,
                                   [jit](auto &&...) {
                                       auto memory = std::make_unique<DyldMemory>(jit);
                                       loading = memory.get();
                                       return memory;
                                   }),
          coff(is_coff) {
        setNotifyLoaded(
            [](auto &, const auto &object, const auto &info) { loading->identify(object, info); });
        /* As in LLJIT's own layer: COFF's symbol flags do not match the IR's. */
        setOverrideObjectFlagsWithResponsibilityFlags(coff);
        /* On AArch64, code that catches defines DW.ref.__gxx_personality_v0, which is in no IR. */
        setAutoClaimResponsibilityForObjectSymbols(coff || is_arm);
    }

    void emit(std::unique_ptr<llvm::orc::MaterializationResponsibility> owner,
              std::unique_ptr<llvm::MemoryBuffer> object) override {
        if (coff) {
            object = llvm::MemoryBuffer::getMemBufferCopy(object->getBuffer(),
                                                          object->getBufferIdentifier());
            bks_llvm_prepare(const_cast<char *>(object->getBufferStart()), object->getBufferSize());
        }
        RTDyldObjectLinkingLayer::emit(std::move(owner), std::move(object));
    }

  private:
    bool coff;
};

/* The builder's target machine, which is the host's unless the caller chose one. */
llvm::orc::JITTargetMachineBuilder *machine_of(llvm::orc::LLJITBuilder &builder, bks_error *error) {
    auto &machine = builder.getJITTargetMachineBuilder();
    if (machine)
        return &*machine;
    auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
    if (!host) {
        bks_error_set(error, BKS_ERROR_UNSUPPORTED, "%s", toString(host.takeError()).c_str());
        return nullptr;
    }
    machine = std::move(*host);
    return &*machine;
}

} // namespace
} // namespace backstair

bks_status bks_llvm_attach_lljit(bks_jit *jit, LLVMOrcOpaqueLLJITBuilder *handle,
                                 bks_llvm_linker linker, bks_error *error) {
    using namespace backstair;
    if (!handle)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the builder is NULL");
    if (linker != BKS_LLVM_JITLINK && linker != BKS_LLVM_RUNTIME_DYLD)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown linker");
    auto &builder = *reinterpret_cast<llvm::orc::LLJITBuilder *>(handle);
    if (builder.CreateObjectLinkingLayer)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the builder has an object linking layer already");
    auto *machine = machine_of(builder, error);
    const bks_status status = machine ? choose_jit(jit, error) : BKS_ERROR_UNSUPPORTED;
    if (status != BKS_OK)
        return status;

    const bool coff = machine->getTargetTriple().isOSBinFormatCOFF();
    const bool arm = machine->getTargetTriple().isAArch64();
    if (linker == BKS_LLVM_JITLINK) {
        if (coff)
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "JITLink is not supported for COFF: use BKS_LLVM_RUNTIME_DYLD");
        /* LLJIT chooses these for JITLink only when it makes the layer itself. */
        machine->setRelocationModel(llvm::Reloc::PIC_);
        if (!machine->getCodeModel())
            machine->setCodeModel(llvm::CodeModel::Small);
    }
    using Layer = llvm::Expected<std::unique_ptr<llvm::orc::ObjectLayer>>;
    builder.setObjectLinkingLayerCreator(
        [=](llvm::orc::ExecutionSession &session, auto &&...) -> Layer {
            if (linker == BKS_LLVM_JITLINK)
                return create_jitlink_layer(session, jit);
            return std::make_unique<DyldLayer>(session, jit, coff, arm);
        });
    return BKS_OK;
}
