/* Compares the unwinder with a shadow stack. */
#ifndef BACKSTAIR_VERIFY_JUDGE_H
#define BACKSTAIR_VERIFY_JUDGE_H

#include "scope.h"
#include "shadow.h"
#include "view.h"

typedef struct judge {
    view view;
    bks_symbolizer *symbolizer;
    finding_set findings;
    uint64_t instructions, frames; /* checked so far */
    bool is_stale;                 /* code has been mapped or unmapped */
} judge;

/* Call it again after exec(). Returns false after printing why. */
bool judge_open(judge *self, pid_t pid);
void judge_close(judge *self);

/* Checks the innermost frames, as far as they are within `watched`. `moved` says that they may be
 * in other code than the last time. */
void judge_check(judge *self, const scope *watched, const shadow_stack *stack,
                 const bks_registers *registers, bool moved);

#endif
