#include <backstair/roots.h>

#include "base/arithmetic.h"
#include "base/error.h"

void bks_roots_relocate(const bks_root_frame *frame, bks_mover move, void *context) {
    for (const bks_root *root = frame->roots; root < frame->roots + frame->root_count; root++) {
        if (!root->base || !root->base_slot)
            continue;
        void *moved = move(context, root->base);
        *root->base_slot = moved;
        if (root->derived_slot)
            *root->derived_slot = bks_pointer(bks_address(moved) + bks_address(root->derived) -
                                              bks_address(root->base));
    }
}

typedef struct mover {
    bks_mover move;
    void *context;
    const bks_site *refused;
} mover;

static bks_status move_frame(void *context, const bks_root_frame *frame) {
    mover *m = context;
    if (frame->object_count) {
        m->refused = frame->site;
        return BKS_ERROR_UNSUPPORTED;
    }
    bks_roots_relocate(frame, m->move, m->context);
    return BKS_OK;
}

bks_status bks_roots_move(const bks_cursor *start, const void *limit, bks_mover move, void *context,
                          bks_error *error) {
    mover m = {move, context, NULL};
    bks_status status = bks_roots_scan(start, limit, move_frame, &m, error);
    if (!m.refused)
        return status;
    return bks_fail(error, status,
                    "the statepoint at 0x%" PRIx64 " lists allocas, whose layout only a visitor of "
                    "bks_roots_scan() can know",
                    m.refused->address);
}
