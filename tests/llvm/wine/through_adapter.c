/* The engines of the adapter, whose C++ half is in the shim. */
#include "shim.h"
#include "windows/check.h"

const shim_calls *open_engines(const char *shim_path) {
    static const program_calls ours = {bks_llvm_prepare, bks_llvm_place, bks_llvm_commit,
                                       bks_jit_retire};
    HMODULE library = LoadLibraryA(shim_path);
    CHECK(library);
    return ((shim_open_function *)(void (*)(void))GetProcAddress(library, "shim_open"))(&ours);
}
