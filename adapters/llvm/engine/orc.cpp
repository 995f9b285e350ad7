/* ORC with the arena: a linking layer, alone or in an LLJIT. */
#include <llvm-c/Orc.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>

#include "engine/jitlink.h"
#include "engine/lazy.h"
#include "engine/runtime_dyld.h"

namespace backstair {
namespace {

/* The layer makes an object's memory manager, loads the object and says so, all in one call. */
thread_local DyldMemory *loading;

class DyldLayer final : public llvm::orc::RTDyldObjectLinkingLayer {
  public:
    DyldLayer(llvm::orc::ExecutionSession &session, bks_jit *jit, const llvm::Triple &triple)
        : RTDyldObjectLinkingLayer(session,
                                   [jit](auto &&...) {
                                       auto memory = std::make_unique<DyldMemory>(jit);
                                       loading = memory.get();
                                       return memory;
                                   }),
          coff(triple.isOSBinFormatCOFF()) {
        setNotifyLoaded(
            [](auto &, const auto &object, const auto &info) { loading->identify(object, info); });
        /* As in LLJIT's own layer: COFF's symbol flags do not match the IR's. */
        setOverrideObjectFlagsWithResponsibilityFlags(coff);
        /* On AArch64, code that catches defines DW.ref.__gxx_personality_v0, which is in no IR. */
        setAutoClaimResponsibilityForObjectSymbols(coff || triple.isAArch64());
        note_arena(static_cast<ObjectLayer *>(this), jit);
    }

    ~DyldLayer() override { forget_attachment(static_cast<ObjectLayer *>(this)); }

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

bks_status check_linker(bks_llvm_linker linker, const llvm::Triple &triple, bks_error *error) {
    if (linker != BKS_LLVM_JITLINK && linker != BKS_LLVM_RUNTIME_DYLD)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown linker");
    if (linker == BKS_LLVM_JITLINK && triple.isOSBinFormatCOFF())
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "JITLink is not supported for COFF: use BKS_LLVM_RUNTIME_DYLD");
    return BKS_OK;
}

std::unique_ptr<llvm::orc::ObjectLayer> create_layer(llvm::orc::ExecutionSession &session,
                                                     bks_jit *jit, bks_llvm_linker linker,
                                                     const llvm::Triple &triple) {
    if (linker == BKS_LLVM_JITLINK)
        return create_jitlink_layer(session, jit);
    return std::make_unique<DyldLayer>(session, jit, triple);
}

/* The builder's target machine, which is the host's unless the caller chose one. */
llvm::orc::JITTargetMachineBuilder *machine_of(llvm::orc::LLJITBuilderState &builder,
                                               bks_error *error) {
    auto &machine = builder.JTMB;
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

using SessionHook = std::function<bool(llvm::orc::ExecutionSession &)>;

/* What a later call on the builder has undone, or null. */
const char *find_undone(llvm::orc::LLJIT &lljit, const llvm::Triple &triple,
                        const SessionHook &start_lazy_calls) {
    if (!is_in_arena(&lljit.getObjLinkingLayer()))
        return "object linking layer";
    if (lljit.getTargetTriple().getObjectFormat() != triple.getObjectFormat())
        return "target machine";
    if (start_lazy_calls && !start_lazy_calls(lljit.getExecutionSession()))
        return "lazy call-through manager";
    return nullptr;
}

llvm::Expected<llvm::orc::ThreadSafeModule>
with_codeview(llvm::orc::ThreadSafeModule module,
              const llvm::orc::MaterializationResponsibility &) {
    module.withModuleDo(ask_for_codeview);
    return module;
}

/* Setting up the platform is the last step that every release lets fail. */
void check_at_creation(llvm::orc::LLJITBuilderState &builder, const llvm::Triple &triple,
                       SessionHook start_lazy_calls) {
    using SetUp = decltype(builder.SetUpPlatform);
    using Result = decltype(builder.SetUpPlatform(std::declval<llvm::orc::LLJIT &>()));
    auto theirs = std::make_shared<SetUp>(std::move(builder.SetUpPlatform));
    builder.SetUpPlatform =
        [theirs, triple, start = std::move(start_lazy_calls)](llvm::orc::LLJIT &lljit) -> Result {
        if (const char *undone = find_undone(lljit, triple, start))
            return llvm::createStringError(llvm::inconvertibleErrorCode(),
                                           "backstair: the builder's %s was replaced after "
                                           "bks_llvm_attach_lljit(), which must come last",
                                           undone);
        if (triple.isOSBinFormatCOFF()) /* until the user sets a transform */
            lljit.getIRTransformLayer().setTransform(with_codeview);
        if (*theirs)
            return (*theirs)(lljit);
#if LLVM_VERSION_MAJOR >= 17
        return llvm::orc::setUpGenericLLVMIRPlatform(lljit);
#else
        llvm::orc::setUpGenericLLVMIRPlatform(lljit);
        return llvm::Error::success();
#endif
    };
}

/* Sets `triple` to the one that the layer will be for. */
bks_status give_layer(bks_jit *jit, llvm::orc::LLJITBuilderState &builder, bks_llvm_linker linker,
                      llvm::Triple &triple, bks_error *error) {
    if (builder.CreateObjectLinkingLayer)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the builder has an object linking layer already: create the LLJIT, and "
                        "give that layer to bks_llvm_attach_layer()");
    auto *machine = machine_of(builder, error);
    if (!machine)
        return BKS_ERROR_UNSUPPORTED;
    triple = machine->getTargetTriple();
    BKS_TRY(check_linker(linker, triple, error));
    /* LLJIT chooses these for JITLink only when it makes the layer itself. */
    if (linker == BKS_LLVM_JITLINK) {
        machine->setRelocationModel(llvm::Reloc::PIC_);
        if (!machine->getCodeModel())
            machine->setCodeModel(llvm::CodeModel::Small);
    }
    using Layer = llvm::Expected<std::unique_ptr<llvm::orc::ObjectLayer>>;
    builder.CreateObjectLinkingLayer = [=](llvm::orc::ExecutionSession &session,
                                           auto &&...) -> Layer {
        return create_layer(session, jit, linker, triple);
    };
    return BKS_OK;
}

} // namespace
} // namespace backstair

bks_status bks_llvm_attach_lljit(bks_jit *jit, LLVMOrcOpaqueLLJITBuilder *handle,
                                 bks_llvm_linker linker, bks_error *error) {
    using namespace backstair;
    if (!handle)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the builder is NULL");
    BKS_TRY(prepare(jit, BKS_LLVM_CALLER, nullptr, error));
    auto &builder = *reinterpret_cast<llvm::orc::LLJITBuilder *>(handle);
    llvm::Triple triple;
    BKS_TRY(give_layer(jit, builder, linker, triple, error));
    check_at_creation(builder, triple, nullptr);
    return BKS_OK;
}

bks_status bks_llvm_attach_lazy_lljit(bks_jit *jit, bks_llvm_lazy_builder *handle,
                                      bks_llvm_linker linker, bks_error *error) {
    using namespace backstair;
    if (!handle)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the builder is NULL");
    BKS_TRY(prepare(jit, BKS_LLVM_CALLER, nullptr, error));
    auto &builder = *reinterpret_cast<llvm::orc::LLLazyJITBuilder *>(handle);
    if (builder.LCTMgr || builder.ISMBuilder)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the builder has a call-through manager or stubs of its own already");
    llvm::Triple triple;
    BKS_TRY(give_layer(jit, builder, linker, triple, error));
    check_at_creation(builder, triple,
                      triple.isOSLinux() ? describe_lazy_calls(jit, builder) : nullptr);
    return BKS_OK;
}

bks_status bks_llvm_create_layer(bks_jit *jit, LLVMOrcExecutionSessionRef handle,
                                 bks_llvm_linker linker, LLVMOrcObjectLayerRef *layer,
                                 bks_error *error) {
    using namespace backstair;
    if (!handle)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the session is NULL");
    BKS_TRY(prepare(jit, BKS_LLVM_CALLER, nullptr, error));
    auto &session = *reinterpret_cast<llvm::orc::ExecutionSession *>(handle);
    const llvm::Triple &triple = session.getExecutorProcessControl().getTargetTriple();
    BKS_TRY(check_linker(linker, triple, error));
    *layer = reinterpret_cast<LLVMOrcObjectLayerRef>(
        create_layer(session, jit, linker, triple).release());
    return BKS_OK;
}
