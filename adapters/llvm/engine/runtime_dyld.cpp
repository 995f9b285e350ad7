#include "engine/runtime_dyld.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Alignment.h>

namespace backstair {

struct DyldMemory::Object {
    struct Scratch {
        std::unique_ptr<uint8_t[]> memory;
        uint8_t *start;
        unsigned id;
    };
    std::vector<bks_llvm_piece> pieces;
    std::vector<Scratch> scratch;
    bks_llvm_link link = {};
    bks_error error = {};
    bool loaded = false;
};

DyldMemory::DyldMemory(bks_jit *owner) : jit(owner) {}

DyldMemory::~DyldMemory() {
    if (!regions.empty())
        (void)bks_jit_retire(jit, regions.data(), regions.size(), nullptr);
}

uint8_t *DyldMemory::allocate(size_t size, unsigned alignment, unsigned id, bks_llvm_role role) {
    if (pending.empty() || pending.back().loaded)
        pending.emplace_back();
    const llvm::Align align(alignment ? alignment : 16);
    std::unique_ptr<uint8_t[]> memory(new (std::nothrow) uint8_t[size + align.value()]());
    if (!memory)
        return nullptr;
    auto *start = reinterpret_cast<uint8_t *>(llvm::alignAddr(memory.get(), align));
    pending.back().pieces.push_back({role, size, align.value(), size, BKS_NO_SECTION, 0, nullptr});
    pending.back().scratch.push_back({std::move(memory), start, id});
    return start;
}

uint8_t *DyldMemory::allocateCodeSection(uintptr_t size, unsigned alignment, unsigned id,
                                         llvm::StringRef name) {
    return allocate(size, alignment, id, role_of(name, true, false));
}

uint8_t *DyldMemory::allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                                         llvm::StringRef name, bool read_only) {
    return allocate(size, alignment, id, role_of(name, false, !read_only));
}

void DyldMemory::notifyObjectLoaded(llvm::RuntimeDyld &dyld, const llvm::object::ObjectFile &) {
    if (pending.empty() || pending.back().loaded)
        pending.emplace_back();
    Object &object = pending.back();
    object.loaded = true;
    if (object.pieces.empty() || bks_llvm_place(jit, object.pieces.data(), object.pieces.size(),
                                                &object.link.region, &object.error) != BKS_OK)
        return;
    regions.push_back(object.link.region);
    for (size_t i = 0; i < object.pieces.size(); i++)
        dyld.reassignSectionAddress(object.scratch[i].id, object.pieces[i].address);
}

void DyldMemory::identify(const llvm::object::ObjectFile &object,
                          const llvm::RuntimeDyld::LoadedObjectInfo &info) {
    if (pending.empty() || pending.back().error.status != BKS_OK)
        return;
    pending.back().link.object = bytes_of(object.getData());
    pending.back().link.name = bytes_of(name_of(object.getFileName()));
    llvm::DenseMap<uint64_t, bks_llvm_piece *> by_address;
    for (bks_llvm_piece &piece : pending.back().pieces)
        by_address[piece.address] = &piece;
    for (const llvm::object::SectionRef &section : object.sections()) {
        if (bks_llvm_piece *piece = by_address.lookup(info.getSectionLoadAddress(section))) {
            piece->section = section.getIndex();
            piece->used = section.getSize();
        }
    }
}

bks_status DyldMemory::commit(Object &object) {
    if (object.error.status != BKS_OK || object.pieces.empty())
        return object.error.status;
    if (!object.link.object.size)
        return bks_fail(&object.error, BKS_ERROR_ARGUMENT,
                        "the layer's NotifyLoaded callback was replaced, or the memory manager is "
                        "not an MCJIT engine's");
    for (size_t i = 0; i < object.pieces.size(); i++)
        memcpy(object.pieces[i].write, object.scratch[i].start, object.pieces[i].size);
    object.link.pieces = object.pieces.data();
    object.link.piece_count = object.pieces.size();
    return bks_llvm_commit(jit, &object.link, &object.error);
}

bool DyldMemory::finalizeMemory(std::string *message) {
    bool failed = false;
    for (Object &object : std::exchange(pending, {})) {
        if (commit(object) == BKS_OK)
            continue;
        if (message && !failed)
            *message = message_of(object.error);
        failed = true;
    }
    return failed;
}

} // namespace backstair
