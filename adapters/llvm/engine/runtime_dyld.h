/* The memory manager for RuntimeDyld, under MCJIT and under ORC.
 *
 * RuntimeDyld asks for sections one at a time, and its estimate of the total is loose. So it works
 * on the heap, learns the run addresses once every size is known, and its result is copied. */
#ifndef BKS_LLVM_RUNTIME_DYLD_H
#define BKS_LLVM_RUNTIME_DYLD_H

#include <llvm/ExecutionEngine/RTDyldMemoryManager.h>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace backstair {

class DyldMemory : public llvm::RTDyldMemoryManager {
  public:
    explicit DyldMemory(bks_jit *owner);
    ~DyldMemory() override;

    uint8_t *allocateCodeSection(uintptr_t size, unsigned alignment, unsigned id,
                                 llvm::StringRef name) override;
    uint8_t *allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                                 llvm::StringRef name, bool read_only) override;
    using llvm::RTDyldMemoryManager::notifyObjectLoaded;
    void notifyObjectLoaded(llvm::RuntimeDyld &dyld, const llvm::object::ObjectFile &) override;
    bool finalizeMemory(std::string *message) override;

    /* That is the publishers' job. */
    void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
    void deregisterEHFrames() override {}

    /* Section names repeat, so only `info` can tell which section each piece of the object that
     * was loaded last is. */
    void identify(const llvm::object::ObjectFile &object,
                  const llvm::RuntimeDyld::LoadedObjectInfo &info);

  protected:
    bks_jit *const jit;

  private:
    struct Object;
    uint8_t *allocate(size_t size, unsigned alignment, unsigned id, bks_llvm_role role);
    bks_status commit(Object &object);

    std::vector<Object> pending; /* MCJIT loads an object's dependencies before it finalizes */
    std::vector<bks_region> regions;
};

} // namespace backstair
#endif
