#include "engine/loaded.h"

#include <llvm/ExecutionEngine/RTDyldMemoryManager.h>

namespace backstair {

LoadedObject::LoadedObject(const llvm::object::ObjectFile &file)
    : name(name_of(file.getFileName())) {
    options.size = sizeof options;
    options.data = file.getData().data();
    options.data_size = file.getData().size();
    options.find_symbol = [](void *, const char *symbol) {
        return llvm::RTDyldMemoryManager::getSymbolAddressInProcess(symbol);
    };
    for (const llvm::object::SectionRef &section : file.sections()) {
        if (section.isText())
            place(section.getIndex(), BKS_OBJECT_DISCARDED);
        auto section_name = llvm::expectedToOptional(section.getName());
        has_eh_frame |= section_name && *section_name == ".eh_frame" && section.getSize();
    }
}

void LoadedObject::place(uint64_t index, uint64_t address) {
    if (address)
        sections.push_back({nullptr, index, address});
}

void LoadedObject::place_all(const llvm::object::ObjectFile &file,
                             const llvm::RuntimeDyld::LoadedObjectInfo &info) {
    for (const llvm::object::SectionRef &section : file.sections())
        place(section.getIndex(), info.getSectionLoadAddress(section));
}

uint64_t LoadedObject::lowest_address() const {
    uint64_t lowest = BKS_OBJECT_DISCARDED;
    for (const bks_object_section &section : sections)
        lowest = std::min(lowest, section.address);
    return lowest;
}

CommittedObject LoadedObject::commit(bks_jit *jit, bks_error *error) {
    options.name = name.empty() ? nullptr : name.c_str();
    options.sections = sections.data();
    options.section_count = sections.size();
    bks_object *object = nullptr;
    (void)bks_object_commit(jit, &options, &object, error);
    return CommittedObject(object);
}

} // namespace backstair
