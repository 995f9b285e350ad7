/* What Linux lacks. */
#include "dll/arena.h"

bks_status bks_dll_arena_create(const bks_jit_options *options, bks_arena **arena,
                                bks_error *error) {
    (void)options, (void)arena;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the DLL backing needs Windows");
}
