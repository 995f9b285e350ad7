#ifndef BKS_LLVM_JITLINK_H
#define BKS_LLVM_JITLINK_H

#include <llvm/ExecutionEngine/Orc/Layer.h>

#include "engine/engine.h"

namespace backstair {

std::unique_ptr<llvm::orc::ObjectLayer> create_jitlink_layer(llvm::orc::ExecutionSession &session,
                                                             bks_jit *jit);

} // namespace backstair
#endif
