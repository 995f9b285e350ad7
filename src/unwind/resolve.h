/* The one way from a PC to a row, for the cursor and the fast path alike. It asks the space for the
 * module and the row sources for a row, and it alone decides the method, whether the row is a guess
 * and what enters the cache. As its target. */
#ifndef BKS_UNWIND_RESOLVE_H
#define BKS_UNWIND_RESOLVE_H

#include "unwind/walker.h"

/* The code at a PC. */
typedef struct bks_code {
    bks_module module;
    bks_origin origin; /* its pin keeps the module, and a row's expressions, alive */
    bool has_stamp;
    uint64_t stamp;
} bks_code;

static inline void bks_code_init(bks_code *code) {
    code->origin = (bks_origin){0};
    code->has_stamp = false;
}

typedef struct bks_resolved {
    bks_row row;
    bks_method method;
    bool is_guess;
    bks_cached_rule rule; /* in this process: the row in one word, or 0 if it does not fit */
    bool spans_row;       /* and each PC of the row would give the same */
} bks_resolved;

/* For the walker's frame. On failure, walker->fault says why, and *in_module whether the PC lies in
 * a module. In either case, let go of *pin once the row has been used. */
bks_status bks_resolve_frame(bks_walker *walker, bks_resolved *resolved, bool *in_module,
                             bks_pin *pin);

/* For a bare PC. It fails where the row would depend on a frame's registers. `stamps` is NULL but
 * in a walk of this process. Let go of code->origin.pin afterwards. */
bks_status bks_resolve_pc(bks_target *target, uint64_t pc, bool is_return_address,
                          bks_stamps *stamps, bks_code *code, bks_resolved *resolved);

/* The row for an interrupted `pc`. Nothing stays pinned, so its expressions must not be run. */
bool bks_peek_row(bks_target *target, uint64_t pc, bks_row *row);

#endif
