/* What the engines share. */
#ifndef BKS_LLVM_ENGINE_H
#define BKS_LLVM_ENGINE_H

#include <backstair/llvm.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/Error.h>

#include "base/error.h"
#include "link.h"

/* For prepare(). Only Linux looks at it. */
#ifdef _WIN32
#define BKS_LLVM_CALLER nullptr
#else
#define BKS_LLVM_CALLER __builtin_return_address(0)
#endif

namespace backstair {

/* Begins every attach: checks that the caller's LLVM is ours, as bks_llvm_users says, and replaces
 * a null `jit` with the one that the process shares. */
bks_status prepare(bks_jit *&jit, const void *caller, const void *object, bks_error *error);

/* The engines and layers that are attached, so that none is described twice. The first gives
 * BKS_END if this one has `jit` already, and an error if it has another. */
bks_status note_attachment(const void *engine, bks_jit *jit, bks_error *error);
void note_arena(const void *engine, bks_jit *jit);
bool is_in_arena(const void *engine);
void forget_attachment(const void *engine);

inline std::string message_of(const bks_error &error) {
    return std::string("backstair: ") + error.message;
}

inline llvm::Error to_error(const bks_error &error) {
    return llvm::createStringError(llvm::inconvertibleErrorCode(), llvm::Twine(message_of(error)));
}

/* For a module that is about to become COFF. Unless it has the flag, its debug information would be
 * DWARF, which holds nothing for a PDB but lines. A flag of 0 is the user's choice, and stays. */
void ask_for_codeview(llvm::Module &module);

bks_llvm_role role_of(llvm::StringRef section_name, bool executable, bool writable);

/* The region's name for an object's buffer, or "" to leave that to the object. */
llvm::StringRef name_of(llvm::StringRef buffer_name);

inline bks_bytes bytes_of(llvm::StringRef text) { return {text.data(), text.size(), 0}; }

} // namespace backstair
#endif
