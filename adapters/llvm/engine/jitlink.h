#ifndef BKS_LLVM_JITLINK_H
#define BKS_LLVM_JITLINK_H

#include <llvm/ExecutionEngine/JITLink/JITLink.h>
#include <llvm/ExecutionEngine/Orc/Layer.h>

#include "engine/engine.h"

/* The first parameter of a plugin's calls about resources. */
#if LLVM_VERSION_MAJOR >= 16
#define BKS_LLVM_DYLIB llvm::orc::JITDylib &,
#else
#define BKS_LLVM_DYLIB
#endif

namespace backstair {

constexpr char jitlink_stubs[] = "$__STUBS";

/* Tells which of the object's sections a block is. A graph merges sections of one name, but a block
 * points into the object until a pass changes it. */
class SectionFinder {
  public:
    explicit SectionFinder(llvm::MemoryBufferRef buffer);

    /* Its index, or BKS_NO_SECTION. `is_first` says that it begins its section of the graph. */
    uint64_t find(const llvm::jitlink::Block &block, bool is_first) const;

  private:
    llvm::DenseMap<const char *, uint64_t> by_contents;
    llvm::StringMap<uint64_t> by_name;
};

std::unique_ptr<llvm::orc::ObjectLayer> create_jitlink_layer(llvm::orc::ExecutionSession &session,
                                                             bks_jit *jit);

} // namespace backstair
#endif
