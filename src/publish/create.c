/* Chooses a JIT's backing and publishers from its options and the environment. */
#include "base/sized.h"
#include "jit/jit.h"

bks_status bks_jit_create(const bks_jit_options *options, bks_jit **jit, bks_error *error) {
    bks_jit_options ours;
    BKS_TRY(bks_sized_import(&ours, sizeof ours, options, "bks_jit_options", error));
    if (ours.backing != BKS_BACKING_DUAL && ours.backing != BKS_BACKING_PAGES)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "this host lacks backing %d",
                        (int)ours.backing);
    bks_arena *arena;
    BKS_TRY(bks_arena_create(ours.backing, &arena, error));
    return bks_jit_assemble(&ours, arena, NULL, 0, jit, error);
}
