/* What the engines share. */
#ifndef BKS_LLVM_ENGINE_H
#define BKS_LLVM_ENGINE_H

#include <backstair/llvm.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Config/llvm-config.h>

#include "base/error.h"
#include "link.h"

namespace backstair {

/* Replaces a null `jit` with the one that the process shares. */
bks_status choose_jit(bks_jit *&jit, bks_error *error);

bks_llvm_role role_of(llvm::StringRef section_name, bool executable, bool writable);

/* The region's name for an object's buffer, or "" to leave that to the object. */
llvm::StringRef name_of(llvm::StringRef buffer_name);

inline bks_bytes bytes_of(llvm::StringRef text) { return {text.data(), text.size(), 0}; }

} // namespace backstair
#endif
