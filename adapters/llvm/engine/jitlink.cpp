/* JITLink takes two parts: a plugin, which sees the object and keeps its stack map from being
 * stripped, and a memory manager, which sees the finished graph and its removal. */
#include "engine/jitlink.h"

#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Object/ObjectFile.h>

namespace backstair {
namespace {

namespace jl = llvm::jitlink;
using llvm::Error;
using Responsibility = llvm::orc::MaterializationResponsibility;

/* The objects behind the graphs that have no memory yet. */
class Inputs {
  public:
    void add(const Responsibility &owner, const jl::LinkGraph &graph,
             llvm::MemoryBufferRef object) {
        const std::lock_guard<std::mutex> guard(lock);
        inputs.push_back({&owner, &graph, object});
    }

    /* `key` is the graph or its responsibility. */
    llvm::MemoryBufferRef take(const void *key) {
        const std::lock_guard<std::mutex> guard(lock);
        for (Input &input : inputs) {
            if (input.owner != key && input.graph != key)
                continue;
            const llvm::MemoryBufferRef object = std::exchange(input, inputs.back()).object;
            inputs.pop_back();
            return object;
        }
        return {};
    }

  private:
    struct Input {
        const void *owner, *graph;
        llvm::MemoryBufferRef object;
    };
    std::mutex lock;
    std::vector<Input> inputs;
};

Error keep_stack_map(jl::LinkGraph &graph) {
    if (jl::Section *section = graph.findSectionByName(".llvm_stackmaps"))
        for (jl::Block *block : section->blocks())
            graph.addAnonymousSymbol(*block, 0, 0, /*IsCallable=*/false, /*IsLive=*/true);
    return Error::success();
}

class Plugin final : public llvm::orc::ObjectLinkingLayer::Plugin {
  public:
    Plugin(std::shared_ptr<Inputs> shared, const llvm::orc::ObjectLayer *owner)
        : inputs(std::move(shared)), layer(owner) {}
    ~Plugin() override { forget_attachment(layer); }

    void notifyMaterializing(Responsibility &owner, jl::LinkGraph &graph, jl::JITLinkContext &,
                             llvm::MemoryBufferRef object) override {
        inputs->add(owner, graph, object);
    }

    void modifyPassConfig(Responsibility &, jl::LinkGraph &,
                          jl::PassConfiguration &passes) override {
        passes.PrePrunePasses.emplace_back(keep_stack_map);
    }

    Error notifyFailed(Responsibility &owner) override {
        inputs->take(&owner);
        return Error::success();
    }

    using Key = llvm::orc::ResourceKey;
    Error notifyRemovingResources(BKS_LLVM_DYLIB Key) override { return Error::success(); }
    void notifyTransferringResources(BKS_LLVM_DYLIB Key, Key) override {}

  private:
    std::shared_ptr<Inputs> inputs;
    const llvm::orc::ObjectLayer *layer;
};

bool needs_memory([[maybe_unused]] const jl::Section &section) {
#if LLVM_VERSION_MAJOR >= 18
    return section.getMemLifetime() != llvm::orc::MemLifetime::NoAlloc;
#elif LLVM_VERSION_MAJOR == 17
    return section.getMemLifetimePolicy() != llvm::orc::MemLifetimePolicy::NoAlloc;
#else
    return true;
#endif
}

/* A region, and what plugins want done before it goes. */
struct Allocation {
    explicit Allocation(bks_jit *owner) : jit(owner) {}
    Allocation(const Allocation &) = delete;
    ~Allocation() {
        if (region.id)
            (void)bks_jit_retire(jit, &region, 1, nullptr);
    }

    Error undo_actions() {
        Error result = Error::success();
        for (const auto &action : llvm::reverse(undo))
            result = llvm::joinErrors(std::move(result), action.runWithSPSRetErrorMerged());
        return result;
    }

    bks_jit *jit;
    bks_region region = {};
    std::vector<llvm::orc::shared::WrapperFunctionCall> undo;
};

class Link final : public jl::JITLinkMemoryManager::InFlightAlloc {
  public:
    Link(bks_jit *jit, jl::LinkGraph &linked, llvm::MemoryBufferRef input)
        : allocation(std::make_unique<Allocation>(jit)), graph(linked), object(input) {}

    Error place() {
        const SectionFinder finder(object);
        std::vector<jl::Block *> blocks;
        for (jl::Section &section : graph.sections())
            if (needs_memory(section))
                add_pieces(section, finder, blocks);
        bks_error error;
        if (bks_llvm_place(allocation->jit, pieces.data(), pieces.size(), &allocation->region,
                           &error) != BKS_OK)
            return to_error(error);
        for (size_t i = 0; i < blocks.size(); i++)
            move_block(*blocks[i], pieces[i]);
        /* LLJIT may add a plugin that would register the section a second time. */
        if (jl::Section *tables = graph.findSectionByName(".eh_frame"))
            graph.mergeSections(graph.createSection("backstair.eh_frame", tables->getMemProt()),
                                *tables);
        return Error::success();
    }

    void finalize(OnFinalizedFunction done) override {
        if (Error error = commit()) {
            error = llvm::joinErrors(std::move(error), allocation->undo_actions());
            allocation.reset();
            return done(std::move(error));
        }
        using Handle = jl::JITLinkMemoryManager::FinalizedAlloc;
        done(Handle(llvm::orc::ExecutorAddr::fromPtr(allocation.release())));
    }

    void abandon(OnAbandonedFunction done) override {
        allocation.reset();
        done(Error::success());
    }

  private:
    void add_pieces(jl::Section &section, const SectionFinder &finder,
                    std::vector<jl::Block *> &all) {
        using Protection = decltype(section.getMemProt());
        const auto has = [&](Protection bit) {
            return (static_cast<int>(section.getMemProt()) & static_cast<int>(bit)) != 0;
        };
        const auto role = role_of(section.getName(), has(Protection::Exec), has(Protection::Write));
        std::vector<jl::Block *> blocks(section.blocks().begin(), section.blocks().end());
        llvm::sort(blocks, [](const jl::Block *a, const jl::Block *b) {
            return a->getAddress() < b->getAddress();
        });
        for (jl::Block *block : blocks) {
            /* Padding after a stripped entry would read as the end of the table. */
            if (role == BKS_ROLE_EH_FRAME) {
                block->setAlignmentOffset(0);
                block->setAlignment(block == blocks.front() ? sizeof(void *) : 1);
            }
            /* The stubs count as one function, and perf cannot unwind one that is unaligned. */
            const bool is_stub = section.getName() == jitlink_stubs;
            if (is_stub && block == blocks.front())
                block->setAlignment(16);
            const size_t size = block->getAlignmentOffset() + block->getSize();
            pieces.push_back({role, size, block->getAlignment(), is_stub ? 0 : size,
                              finder.find(*block, block == blocks.front()), 0, nullptr});
            all.push_back(block);
        }
    }

    static void move_block(jl::Block &block, const bks_llvm_piece &piece) {
        char *write = reinterpret_cast<char *>(piece.write) + block.getAlignmentOffset();
        block.setAddress(llvm::orc::ExecutorAddr(piece.address + block.getAlignmentOffset()));
        if (!block.isZeroFill()) {
            std::copy_n(block.getContent().data(), block.getSize(), write);
            block.setMutableContent({write, block.getSize()});
        } else if (piece.role != BKS_ROLE_DATA) {
            std::fill_n(write, block.getSize(), 0);
        }
    }

    Error commit() {
        const bks_llvm_link link = {allocation->region, pieces.data(), pieces.size(),
                                    bytes_of(object.getBuffer()),
                                    bytes_of(name_of(graph.getName()))};
        bks_error error;
        if (bks_llvm_commit(allocation->jit, &link, &error) != BKS_OK)
            return to_error(error);
        for (auto &action : graph.allocActions()) {
            if (action.Finalize)
                if (Error failure = action.Finalize.runWithSPSRetErrorMerged())
                    return failure;
            if (action.Dealloc)
                allocation->undo.push_back(std::move(action.Dealloc));
        }
        return Error::success();
    }

    std::unique_ptr<Allocation> allocation;
    jl::LinkGraph &graph;
    llvm::MemoryBufferRef object;
    std::vector<bks_llvm_piece> pieces;
};

class LinkMemory final : public jl::JITLinkMemoryManager {
  public:
    LinkMemory(bks_jit *owner, std::shared_ptr<Inputs> shared)
        : jit(owner), inputs(std::move(shared)) {}

    void allocate(const jl::JITLinkDylib *, jl::LinkGraph &graph,
                  OnAllocatedFunction done) override {
        auto link = std::make_unique<Link>(jit, graph, inputs->take(&graph));
        if (Error error = link->place())
            return done(std::move(error));
        done(std::move(link));
    }

    void deallocate(std::vector<FinalizedAlloc> handles, OnDeallocatedFunction done) override {
        Error result = Error::success();
        for (FinalizedAlloc &handle : llvm::reverse(handles)) {
            const std::unique_ptr<Allocation> allocation(handle.release().toPtr<Allocation *>());
            result = llvm::joinErrors(std::move(result), allocation->undo_actions());
        }
        done(std::move(result));
    }

  private:
    bks_jit *jit;
    std::shared_ptr<Inputs> inputs;
};

} // namespace

SectionFinder::SectionFinder(llvm::MemoryBufferRef buffer) {
    auto object = llvm::expectedToOptional(llvm::object::ObjectFile::createObjectFile(buffer));
    if (!object)
        return;
    for (const llvm::object::SectionRef &section : (*object)->sections()) {
        if (auto name = llvm::expectedToOptional(section.getName()))
            by_name.try_emplace(*name, section.getIndex());
        auto contents = llvm::expectedToOptional(section.getContents());
        if (contents && !contents->empty() && !section.isVirtual())
            by_contents[contents->data()] = section.getIndex();
    }
}

uint64_t SectionFinder::find(const jl::Block &block, bool is_first) const {
    auto exact = by_contents.find(block.isZeroFill() ? nullptr : block.getContent().data());
    if (exact != by_contents.end())
        return exact->second;
    auto named = by_name.find(block.getSection().getName());
    return is_first && named != by_name.end() ? named->second : BKS_NO_SECTION;
}

std::unique_ptr<llvm::orc::ObjectLayer> create_jitlink_layer(llvm::orc::ExecutionSession &session,
                                                             bks_jit *jit) {
    auto inputs = std::make_shared<Inputs>();
    auto layer = std::make_unique<llvm::orc::ObjectLinkingLayer>(
        session, std::make_unique<LinkMemory>(jit, inputs));
    layer->addPlugin(std::make_unique<Plugin>(inputs, layer.get()));
    note_arena(static_cast<llvm::orc::ObjectLayer *>(layer.get()), jit);
    return layer;
}

} // namespace backstair
