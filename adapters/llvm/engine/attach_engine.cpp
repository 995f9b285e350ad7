/* Attaching to an MCJIT engine that has its own memory manager. A listener hears of each object
 * before it is relocated, and LLVM goes on to tell libgcc and the debuggers as it always does. */
#include <backstair/target.h>
#include <llvm/ExecutionEngine/ExecutionEngine.h>
#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/Object/Archive.h>
#include <llvm/Object/ELFObjectFile.h>

#include "engine/loaded.h"

/* The list that debuggers watch, as the GDB manual has it. */
/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,readability-identifier-naming): LLVM's */
extern "C" struct jit_descriptor __jit_debug_descriptor;

namespace backstair {
namespace {

struct DebuggerEntry {
    uint64_t next, previous, file, size;
};

bool read_guarded(uint64_t address, void *buffer, size_t size) {
    return bks_target_read(bks_target_self(), address, buffer, size) == BKS_OK;
}

/* Newest first. Other engines may change the list meanwhile, under a lock that is LLVM's own. */
std::vector<DebuggerEntry> debugger_entries() {
    std::vector<DebuggerEntry> entries;
#ifdef __ELF__
    constexpr size_t first_entry = 16;
    constexpr size_t most = 1 << 20;
    DebuggerEntry entry = {};
    read_guarded(reinterpret_cast<uintptr_t>(&__jit_debug_descriptor) + first_entry, &entry.next,
                 sizeof entry.next);
    while (entry.next && entries.size() < most && read_guarded(entry.next, &entry, sizeof entry))
        entries.push_back(entry);
#endif
    return entries;
}

/* LLVM lets this be set, but not read. */
struct LastResort : llvm::ExecutionEngine {
    static llvm::FunctionCreator &of(llvm::ExecutionEngine &engine) {
        return engine.*&LastResort::LazyFunctionCreator;
    }
};

/* Where the engine itself has loaded a symbol, or something that is no function's address. Its one
 * lookup that finalizes nothing would also compile a module that defines the name, and would give
 * another engine's function from a global mapping or the user's resolver. So meanwhile those
 * definitions have no name, the mapping is gone, and the search ends before the resolver. */
uint64_t loaded_address(llvm::ExecutionEngine &engine, llvm::StringRef name) {
    std::vector<llvm::GlobalValue *> hidden;
    const auto hide = [&](llvm::GlobalValue *value) {
        if (value) {
            value->setName("");
            hidden.push_back(value);
        }
        return value != nullptr;
    };
    while (hide(engine.FindFunctionNamed(name)) || hide(engine.FindGlobalVariableNamed(name)))
        continue;
    const bool was_disabled = engine.isSymbolSearchingDisabled();
    const uint64_t mapped = engine.updateGlobalMapping(name, 0);
    llvm::FunctionCreator theirs = std::exchange(
        LastResort::of(engine), [&](const std::string &) -> void * { return &engine; });
    engine.DisableSymbolSearching(false);
    const void *address = engine.getPointerToNamedFunction(name, /*AbortOnFailure=*/false);
    engine.DisableSymbolSearching(was_disabled);
    LastResort::of(engine) = std::move(theirs);
    if (mapped)
        engine.updateGlobalMapping(name, mapped);
    for (llvm::GlobalValue *value : hidden)
        value->setName(name);
    return reinterpret_cast<uintptr_t>(address);
}

/* A later module may have defined a name again, so a few are tried. Global ones come last. */
bool has_loaded(llvm::ExecutionEngine &engine, const llvm::object::ObjectFile &file) {
    constexpr size_t tries = 8;
    std::vector<std::pair<llvm::StringRef, uint64_t>> functions;
    for (const llvm::object::SymbolRef &symbol : file.symbols()) {
        auto type = llvm::expectedToOptional(symbol.getType());
        auto name = llvm::expectedToOptional(symbol.getName());
        auto address = llvm::expectedToOptional(symbol.getAddress());
        if (type && *type == llvm::object::SymbolRef::ST_Function && name && !name->empty() &&
            address && *address)
            functions.emplace_back(*name, *address);
    }
    std::reverse(functions.begin(), functions.end());
    functions.resize(std::min(functions.size(), tries));
    for (const auto &[name, address] : functions) {
        if (bks_llvm_is_described(address))
            return false;
        if (loaded_address(engine, name) == address)
            return true;
    }
    return false;
}

/* An engine owns no listener, but it owns its archives, and frees them before its memory. So this
 * is also the buffer of an empty one. */
class EngineListener final : public llvm::JITEventListener, public llvm::MemoryBuffer {
  public:
    EngineListener(bks_jit *owner, llvm::ExecutionEngine &attached) : jit(owner), engine(attached) {
        static const char empty_archive[] = "!<arch>\n";
        init(empty_archive, empty_archive + sizeof empty_archive - 1, false);
    }

    ~EngineListener() override { forget_attachment(&engine); }

    BufferKind getBufferKind() const override { return MemoryBuffer_Malloc; }

    /* The debuggers' list has a copy of each object, with its sections' addresses. */
    bks_status pick_up_earlier_objects(bks_error *error) {
        constexpr uint64_t largest = 1 << 30;
        const std::vector<DebuggerEntry> entries = debugger_entries();
        for (const DebuggerEntry &entry : llvm::reverse(entries)) {
            std::string bytes(entry.size <= largest ? entry.size : 0, '\0');
            if (!read_guarded(entry.file, bytes.data(), bytes.size()))
                continue;
            auto file = llvm::expectedToOptional(
                llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(bytes, "")));
            if (!file || !has_loaded(engine, **file))
                continue;
            LoadedObject object(**file);
            for (const llvm::object::SectionRef &section : (*file)->sections())
                object.place(section.getIndex(), section.getAddress());
            object.find_stubs(**file);
            if (!commit(object, error))
                return error->status;
        }
        return BKS_OK;
    }

  private:
    bool commit(LoadedObject &object, bks_error *error) {
        /* RuntimeDyld keeps its first object's base for good. */
        if (objects.empty())
            image_base = object.lowest_address();
        object.options.image_base = image_base;
        object.options.suppress = BKS_PUBLISH_GDB;
        if (object.has_eh_frame)
            object.options.suppress |= BKS_PUBLISH_UNWINDER;
        objects.push_back(object.commit(jit, error));
        return objects.back().code != nullptr;
    }

    void notifyObjectLoaded(ObjectKey, const llvm::object::ObjectFile &file,
                            const llvm::RuntimeDyld::LoadedObjectInfo &info) override {
        LoadedObject object(file);
        object.place_all(file, info);
        bks_error error;
        if (!is_in_arena(&engine) && !commit(object, &error))
            const_cast<std::string &>(engine.getErrorMessage()) = message_of(error);
    }

    bks_jit *jit;
    llvm::ExecutionEngine &engine;
    uint64_t image_base = 0;
    std::vector<CommittedObject> objects;
};

bks_status attach_engine(bks_jit *jit, llvm::ExecutionEngine &engine, bks_error *error) {
    if (!engine.getTargetMachine())
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the engine is LLVM's interpreter");
    const std::lock_guard<llvm::sys::Mutex> guard(engine.lock);
    const bks_status status = note_attachment(&engine, jit, error);
    if (status != BKS_OK)
        return status == BKS_END ? BKS_OK : status;
    auto listener = std::make_unique<EngineListener>(jit, engine);
    bks_error cause;
    if (listener->pick_up_earlier_objects(&cause) != BKS_OK)
        return bks_fail(error, cause.status, "%s", cause.message);
    engine.RegisterJITEventListener(listener.get());
    auto archive = llvm::cantFail(llvm::object::Archive::create(listener->getMemBufferRef()));
    engine.addArchive({std::move(archive), std::move(listener)});
    return BKS_OK;
}

} // namespace
} // namespace backstair

bks_status bks_llvm_attach_engine(bks_jit *jit, LLVMExecutionEngineRef engine, bks_error *error) {
    if (!engine)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the engine is NULL");
    /* An engine's table of virtual functions lies in the LLVM that made it. */
    BKS_TRY(backstair::prepare(jit, nullptr, *reinterpret_cast<void **>(engine), error));
    return backstair::attach_engine(jit, *llvm::unwrap(engine), error);
}
