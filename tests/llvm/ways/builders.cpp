/* The ways that only LLVM's C++ API has. */
#include <llvm/ExecutionEngine/ExecutionEngine.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/SectionMemoryManager.h>
#if __has_include(<llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>)
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#endif

#include "ways.h"

namespace {

llvm::ExecutionEngine *engine;
llvm::orc::ExecutionSession *session;
llvm::orc::ObjectLayer *layer;
llvm::orc::LLLazyJIT *lazy;

[[maybe_unused]] uint64_t number_of(llvm::orc::ExecutorAddr address) { return address.getValue(); }
[[maybe_unused]] uint64_t number_of(uint64_t address) { return address; }
template <typename Symbol>
auto number_of(Symbol symbol) -> decltype(symbol.getFlags(), uint64_t()) {
    return number_of(symbol.getAddress());
}

void create_engine(setup *s, std::unique_ptr<llvm::RTDyldMemoryManager> memory) {
    engine = llvm::EngineBuilder(std::unique_ptr<llvm::Module>(llvm::unwrap(s->module)))
                 .setMCJITMemoryManager(std::move(memory))
                 .create();
    s->dispose = [] { delete engine; };
}

} // namespace

uint64_t build_with_own_memory(setup *s) {
    create_engine(s, std::make_unique<llvm::SectionMemoryManager>());
    if (s->jit)
        must(bks_llvm_attach_engine(s->jit, *engine, &last_error));
    return engine->getFunctionAddress("outer");
}

uint64_t build_with_our_memory(setup *s) {
    std::unique_ptr<llvm::RTDyldMemoryManager> memory;
    must(bks_llvm_create_memory_manager(s->jit, memory, &last_error));
    create_engine(s, std::move(memory));
    must(bks_llvm_attach_engine(s->jit, *engine, &last_error)); /* needless, and harmless */
    return engine->getFunctionAddress("outer");
}

LLVMOrcObjectLayerRef create_jitlink_layer(void *, LLVMOrcExecutionSessionRef handle,
                                           const char *) {
    llvm::orc::ObjectLayer *made =
        new llvm::orc::ObjectLinkingLayer(*reinterpret_cast<llvm::orc::ExecutionSession *>(handle));
    return reinterpret_cast<LLVMOrcObjectLayerRef>(made);
}

uint64_t build_session(setup *s) {
    using namespace llvm::orc;
    session = new ExecutionSession(llvm::cantFail(SelfExecutorProcessControl::Create()));
    std::unique_ptr<ObjectLayer> made;
    must(bks_llvm_create_layer(s->jit, *session, s->linker, made, &last_error));
    layer = made.release();
    must(bks_llvm_attach_layer(s->jit, *layer, &last_error)); /* needless, and harmless */
    auto machine = llvm::cantFail(JITTargetMachineBuilder::detectHost());
    machine.setRelocationModel(llvm::Reloc::PIC_);
    const std::unique_ptr<llvm::Module> module(llvm::unwrap(s->module));
    module->setDataLayout(llvm::cantFail(machine.getDefaultDataLayoutForTarget()));
    JITDylib &library = session->createBareJITDylib("main");
    llvm::cantFail(layer->add(library, llvm::cantFail(ConcurrentIRCompiler(machine)(*module))));
    s->dispose = [] {
        llvm::cantFail(session->endSession());
        delete layer;
        delete session;
    };
    return number_of(llvm::cantFail(session->lookup({&library}, "outer")));
}

/* The builder is moved once it has been attached. */
uint64_t build_lazy(setup *s) {
    using namespace llvm::orc;
    LLLazyJITBuilder attached;
    if (s->jit)
        must(bks_llvm_attach_lljit(s->jit, attached, s->linker, &last_error));
    lazy = llvm::cantFail(LLLazyJITBuilder(std::move(attached)).create()).release();
    lazy->getIRTransformLayer().setTransform(
        [s](ThreadSafeModule module, MaterializationResponsibility &) {
            s->on_compile();
            return module;
        });
    llvm::cantFail(lazy->addLazyIRModule({std::unique_ptr<llvm::Module>(llvm::unwrap(s->module)),
                                          *reinterpret_cast<ThreadSafeContext *>(s->context)}));
    s->dispose = [] { delete lazy; };
    return number_of(llvm::cantFail(lazy->lookup("outer")));
}
