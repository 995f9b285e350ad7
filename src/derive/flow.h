/* The analysis of one function, as derive.c, flow.c, calls.c and gaps.c share it.
 *
 * flow.c runs a machine along every branch from the entry, and meets the machines where paths join,
 * until nothing changes. Two things are not in the code, and are found by their consequences:
 *
 * - A call may never return. It is taken to, and is blamed if the code after it then disagrees with
 *   another path. The analysis starts again without that edge (calls.c).
 * - No branch leads to a switch's cases or to landing pads. gaps.c tries on each the frames that
 *   the function has at its indirect jumps and calls, and keeps the one that fits.
 *
 * A JIT's code follows no compiler's habits, and its rows become tables that nobody doubts. So
 * where a blamed call does not explain all, or indirect jumps have several frames, only proof
 * counts. */
#ifndef BKS_DERIVE_FLOW_H
#define BKS_DERIVE_FLOW_H

#include "derive/derive.h"
#include "derive/machine.h"

enum { BKS_MAX_PARTS = 32, BKS_MAX_CANDIDATES = 24 };

/* The basis of a function's rows, the least trusted first: its own analysis, in which it did or did
 * not return, or that of another which jumps into it or to its start. */
enum { BKS_UNSEEN, BKS_UNPROVED, BKS_JUMPED_INTO, BKS_RETURNS, BKS_JUMPED_TO };

/* One for each byte of code. */
typedef struct bks_cell {
    uint32_t block; /* 1 + the index of the block that ran an instruction which starts here; or 0 */
    uint32_t row;
    uint8_t length;
    bool is_referenced; /* an instruction reads it or takes its address, so it may be data */
} bks_cell;

/* The function, or another that it jumps to with a frame. */
typedef struct bks_part {
    bks_derived_function *function;
    size_t first_cell;
    bool is_start_reached; /* by a branch */
    bool returns_badly;    /* with the frame that it was given */
} bks_part;

#define BKS_ANY_HELPER UINT64_MAX

/* A machine on its way, with the calls that it has come past. Each is the address after the call,
 * or 0. */
typedef struct bks_trail {
    uint64_t last_call;
    uint64_t padded_call; /* the latest that padding follows */
    uint64_t helper;      /* where a local call led, or BKS_ANY_HELPER after a join; or 0 */
    int32_t sp_at_branch; /* the latest, from the entry's; 0 if it is not known */
    bool is_after_call;   /* only padding lies between `last_call` and here */
    bool is_in_gap;       /* it began with a frame that was only found to fit */
    uint32_t row;
    bks_machine machine;
} bks_trail;

typedef enum bks_candidate_kind {
    BKS_AT_ENTRY,
    BKS_AT_FRAMELESS_JUMP,
    BKS_AT_CALL,
    BKS_AT_JUMP
} bks_candidate_kind;

/* A frame that a gap may begin with. */
typedef struct bks_candidate {
    bks_candidate_kind kind;
    uint32_t row;
    uint32_t count; /* of the places that have it */
    bks_machine machine;
} bks_candidate;

typedef struct bks_flow {
    bks_derivation *derivation;
    const bks_cpu *cpu;
    bks_part parts[BKS_MAX_PARTS];
    size_t part_count;
    bks_writer cells, blocks, queue, candidates;
    bks_writer blamed; /* the addresses after calls that are taken not to return */
    bks_writer odd_helpers;
    uint64_t suspicion; /* the latest of those that no branch confirmed, or 0 */
    uint32_t entry_row;
    uint32_t jump_row; /* at the first indirect jump that may be a switch's, or 0 */
    int64_t budget;    /* instructions left to run; the caller sets it */
    bool may_blame, must_restart, has_failed;
    bool has_doubted_call, has_rowless_code, has_new_helper;
    bool trusts_calls; /* all return */
    bool needs_proof;  /* of a gap's frame */
    bool returns, has_indirect_jump, links, calls_unlinked;
    bool looks_like_part; /* as no function that is called would */
    const char *problem;  /* why no row of the function can be trusted, or NULL */
} bks_flow;

static inline bool bks_flow_is_jit(const bks_flow *flow) {
    return flow->derivation->flags & BKS_DERIVE_JIT;
}

/* flow.c */

/* Analyses the function. Its results are in the parts' cells until the next call. */
void bks_flow_run(bks_flow *flow, bks_derived_function *function);
void bks_flow_deinit(bks_flow *flow);

/* Follows all that `trail` leads to from `address`. */
void bks_flow_from(bks_flow *flow, uint64_t address, const bks_trail *trail);

/* These give NULL outside the parts. */
bks_part *bks_flow_part(bks_flow *flow, uint64_t address);
bks_cell *bks_flow_cell(bks_flow *flow, uint64_t address);

static inline bks_cell *bks_part_cells(const bks_flow *flow, const bks_part *part) {
    return BKS_ITEMS(flow->cells, bks_cell) + part->first_cell;
}

static inline bool bks_function_decode(const bks_cpu *cpu, const bks_derived_function *function,
                                       uint64_t address, bks_effect *effect) {
    size_t offset = address - function->start;
    return offset < function->code.size &&
           cpu->classify((bks_span){function->code.data + offset, function->code.size - offset},
                         effect);
}

/* Whether a return leaves with the stack or the return address in a state that no function can. */
bool bks_is_bad_return(const bks_machine *m, const bks_effect *effect);

/* Whether the SP is as it was at the entry, and the return address in its place. */
bool bks_is_frameless(const bks_machine *m);

/* Whether a call would break the convention's alignment of the stack. */
bool bks_is_misaligned(const bks_machine *m);

/* calls.c */

/* Both return whether they did. A call is named by the address after it. */
bool bks_flow_blame(bks_flow *flow, uint64_t call);
bool bks_flow_suspect(bks_flow *flow, const bks_trail *trail, const bks_trail *other);

/* For trails with different rows. Returns true if the arrival is to be left out. */
bool bks_flow_disagrees(bks_flow *flow, const bks_trail *there, const bks_trail *arriving);

/* Whether the call or breakpoint that `trail` has just run goes on at `next`. */
bool bks_flow_comes_back(bks_flow *flow, const bks_part *part, const bks_trail *trail,
                         uint64_t next);

/* Notes what a helper has changed that it should not have, as it returns by `effect`. */
void bks_flow_leave_helper(bks_flow *flow, const bks_trail *trail, const bks_effect *effect);
uint64_t bks_flow_written_by(const bks_flow *flow, uint64_t entry);

/* gaps.c */

void bks_flow_add_candidate(bks_flow *flow, bks_candidate_kind kind, const bks_trail *trail);
void bks_flow_fill_gaps(bks_flow *flow);

/* For an indirect jump that may stay within the function. */
void bks_flow_note_jump_row(bks_flow *flow, uint32_t row, bool is_in_gap);

/* The first address from `address` on that is no padding, or has been run. */
uint64_t bks_flow_skip_padding(bks_flow *flow, const bks_part *part, uint64_t address);

/* derive.c */

/* The number of the machine's row, or 0. */
uint32_t bks_flow_row_of(bks_flow *flow, const bks_machine *m);

typedef struct bks_known_row {
    uint64_t watched, lost; /* bks_row_watched() and bks_row_lost() */
    bks_row row;
} bks_known_row;

static inline const bks_known_row *bks_numbered_row(const bks_derivation *d, uint32_t number) {
    return &BKS_ITEMS(d->rows, bks_known_row)[number - 1];
}

#endif
