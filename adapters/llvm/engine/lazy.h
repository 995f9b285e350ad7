#ifndef BKS_LLVM_LAZY_H
#define BKS_LLVM_LAZY_H

#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include "engine/engine.h"

namespace backstair {

/* Gives the builder stubs, trampolines and a resolver that have unwind tables. Call the result with
 * the session, once there is one. It gives false if they have been replaced since. */
std::function<bool(llvm::orc::ExecutionSession &)>
describe_lazy_calls(bks_jit *jit, llvm::orc::LLLazyJITBuilderState &builder);

} // namespace backstair
#endif
