/* Attaching to an ORC linking layer that has its own memory. JITLink's takes a plugin. That runs
 * after those that the layer had before, so the core can see which readers they have told. */
#include <llvm-c/Orc.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <map>

#include "engine/attach_dyld.h"
#include "engine/jitlink.h"
#include "engine/loaded.h"

namespace backstair {
namespace {

/* A graph's object, from before it is linked until its resources are removed. */
class LinkedGraph {
  public:
    LinkedGraph(bks_jit *owner, std::unique_ptr<llvm::object::ObjectFile> input)
        : jit(owner), file(std::move(input)), loaded(std::make_unique<LoadedObject>(*file)) {}
    LinkedGraph(const LinkedGraph &) = delete;
    ~LinkedGraph() {
        if (stubs.id)
            (void)bks_jit_retire(jit, &stubs, 1, nullptr);
    }

    /* A block points into the object only until it gets memory. */
    void identify_blocks(llvm::jitlink::LinkGraph &graph) {
        const SectionFinder finder(file->getMemoryBufferRef());
        for (llvm::jitlink::Section &section : graph.sections()) {
            const llvm::jitlink::Block *first =
                llvm::jitlink::SectionRange(section).getFirstBlock();
            for (const llvm::jitlink::Block *block : section.blocks())
                if (const uint64_t index = finder.find(*block, block == first);
                    index != BKS_NO_SECTION)
                    indexes[block] = index;
        }
    }

    void note_addresses(llvm::jitlink::LinkGraph &graph) {
        for (const llvm::jitlink::Block *block : graph.blocks())
            if (auto known = indexes.find(block); known != indexes.end())
                loaded->place(known->second, block->getAddress().getValue());
        for (const llvm::jitlink::Symbol *symbol : graph.external_symbols())
            imports[text_of(symbol->getName())] = symbol->getAddress().getValue();
        if (llvm::jitlink::Section *section = graph.findSectionByName(jitlink_stubs)) {
            const llvm::jitlink::SectionRange range(*section);
            stubs.code = {range.getStart().toPtr<void *>(), nullptr, range.getSize()};
        }
    }

    llvm::Error commit() {
        loaded->options.context = &imports;
        loaded->options.find_symbol = [](void *context, const char *name) {
            return static_cast<llvm::StringMap<uint64_t> *>(context)->lookup(name);
        };
        bks_error error;
        object = loaded->commit(jit, &error);
        loaded.reset();
        file.reset();
        imports.clear();
        indexes.shrink_and_clear();
        if (!object.code ||
            (stubs.code.size && bks_llvm_adopt_stubs(jit, stubs.code.address, stubs.code.size,
                                                     &stubs, &error) != BKS_OK))
            return to_error(error);
        return llvm::Error::success();
    }

  private:
    static llvm::StringRef text_of(llvm::StringRef name) { return name; }
    [[maybe_unused]] static llvm::StringRef text_of(const llvm::orc::SymbolStringPtr &name) {
        return *name;
    }

    bks_jit *jit;
    std::unique_ptr<llvm::object::ObjectFile> file;
    std::unique_ptr<LoadedObject> loaded;
    llvm::DenseMap<const llvm::jitlink::Block *, uint64_t> indexes;
    llvm::StringMap<uint64_t> imports;
    CommittedObject object;
    bks_region stubs = {};
};

class LayerPlugin final : public llvm::orc::ObjectLinkingLayer::Plugin {
    using Owner = llvm::orc::MaterializationResponsibility;
    using Key = llvm::orc::ResourceKey;

  public:
    LayerPlugin(bks_jit *owner, const void *attached) : jit(owner), layer(attached) {}
    ~LayerPlugin() override { forget_attachment(layer); }

    void notifyMaterializing(Owner &owner, llvm::jitlink::LinkGraph &,
                             llvm::jitlink::JITLinkContext &,
                             llvm::MemoryBufferRef input) override {
        auto file = llvm::expectedToOptional(llvm::object::ObjectFile::createObjectFile(input));
        const std::lock_guard<std::mutex> guard(lock);
        if (file)
            linking[&owner] = std::make_shared<LinkedGraph>(jit, std::move(*file));
    }

    void modifyPassConfig(Owner &owner, llvm::jitlink::LinkGraph &,
                          llvm::jitlink::PassConfiguration &passes) override {
        const std::lock_guard<std::mutex> guard(lock);
        LinkedGraph *linked = linking.lookup(&owner).get();
        if (!linked)
            return;
        passes.PostPrunePasses.emplace_back([linked](llvm::jitlink::LinkGraph &graph) {
            linked->identify_blocks(graph);
            return llvm::Error::success();
        });
        passes.PostFixupPasses.emplace_back([linked](llvm::jitlink::LinkGraph &graph) {
            linked->note_addresses(graph);
            return llvm::Error::success();
        });
    }

    llvm::Error notifyEmitted(Owner &owner) override {
        const std::shared_ptr<LinkedGraph> linked = take(owner);
        if (!linked)
            return llvm::Error::success();
        if (llvm::Error error = linked->commit())
            return error;
        return owner.withResourceKeyDo([&](Key key) {
            const std::lock_guard<std::mutex> guard(lock);
            live[key].push_back(linked);
        });
    }

    llvm::Error notifyFailed(Owner &owner) override {
        take(owner);
        return llvm::Error::success();
    }

    llvm::Error notifyRemovingResources(BKS_LLVM_DYLIB Key key) override {
        const std::lock_guard<std::mutex> guard(lock);
        live.erase(key);
        return llvm::Error::success();
    }

    void notifyTransferringResources(BKS_LLVM_DYLIB Key to, Key from) override {
        const std::lock_guard<std::mutex> guard(lock);
        llvm::append_range(live[to], live[from]);
        live.erase(from);
    }

  private:
    std::shared_ptr<LinkedGraph> take(Owner &owner) {
        const std::lock_guard<std::mutex> guard(lock);
        std::shared_ptr<LinkedGraph> linked = linking.lookup(&owner);
        linking.erase(&owner);
        return linked;
    }

    bks_jit *jit;
    const void *layer;
    std::mutex lock;
    llvm::DenseMap<const Owner *, std::shared_ptr<LinkedGraph>> linking;
    std::map<Key, std::vector<std::shared_ptr<LinkedGraph>>> live;
};

} // namespace
} // namespace backstair

bks_status bks_llvm_attach_layer(bks_jit *jit, LLVMOrcObjectLayerRef handle, bks_error *error) {
    using namespace backstair;
    if (!handle)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the layer is NULL");
    BKS_TRY(prepare(jit, BKS_LLVM_CALLER, nullptr, error));
    auto *layer = reinterpret_cast<llvm::orc::ObjectLayer *>(handle);
    auto *dyld = llvm::dyn_cast<llvm::orc::RTDyldObjectLinkingLayer>(layer);
    auto *jitlink = llvm::dyn_cast<llvm::orc::ObjectLinkingLayer>(layer);
    if (!dyld && !jitlink)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the layer is neither an RTDyldObjectLinkingLayer nor an "
                        "ObjectLinkingLayer: attach the one that it passes objects to");
    const bks_status status = note_attachment(layer, jit, error);
    if (status != BKS_OK)
        return status == BKS_END ? BKS_OK : status;
    if (jitlink)
        jitlink->addPlugin(std::make_unique<LayerPlugin>(jit, layer));
    else
        attach_dyld_layer(jit, *dyld);
    return BKS_OK;
}
