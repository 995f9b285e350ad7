/* What Windows lacks. */
#include "shared_object/arena.h"

bks_status bks_shared_object_arena_create(const bks_jit_options *options, bks_arena **arena,
                                          bks_error *error) {
    (void)options, (void)arena;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                    "the shared-object backing needs Linux; use BKS_BACKING_DLL");
}
