/* Compares the unwinder with a shadow stack. */
#ifndef BACKSTAIR_VERIFY_JUDGE_H
#define BACKSTAIR_VERIFY_JUDGE_H

#include "inside.h"
#include "moves.h"
#include "scope.h"
#include "shadow.h"
#include "view.h"

enum { JUDGE_VISITS = 1 << 14 };

typedef struct judge {
    view view;
    bks_symbolizer *symbolizer;
    finding_set findings;
    uint64_t instructions, frames; /* checked so far */
    bool is_stale;                 /* code has been mapped or unmapped */
    moves moves;
    uint64_t sp, others_from; /* of this check: what lies at or above the second is no frame that
                               * has just run */

    inside inside;
    bks_registers agreed_at; /* of the last check */
    size_t agreed_callers;   /* how many it found right, if it found none wrong */
    uint64_t inside_traces;
    uint64_t visits[JUDGE_VISITS]; /* hashes of the places where such a trace was taken */
} judge;

/* Call it again after exec(). Returns false after printing why. */
bool judge_open(judge *self, pid_t pid);
void judge_close(judge *self);

/* Checks the innermost frames, as far as they are within `watched`. `moved` says that they may be
 * in other code than the last time. */
void judge_check(judge *self, const scope *watched, const shadow_stack *stack,
                 const bks_registers *registers, bool moved);

/* If the cursor was right in the check just made, sees whether bks_backtrace() is too. The thread
 * must have stopped after a step. */
void judge_check_inside(judge *self, pid_t thread, const scope *watched, const shadow_stack *stack);

#endif
