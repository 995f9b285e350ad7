/* A patch from the inside. The writers' lock is held for every call, unless it says otherwise.
 *
 * A call always returns to the same place: the first boundary between the site's own instructions
 * that leaves room for it. Every form keeps a boundary there, so a thread that is inside the call
 * can return whatever the site has become.
 *
 *     start                        resume          start + size
 *       | movabs $target, %r11; call |  nops  |      as LLVM wrote it
 *       | nops                | call |  nops  |      a call or a hook
 *       | jmp | nops                 |  nops  |      a jump */
#ifndef BKS_JIT_PATCH_H
#define BKS_JIT_PATCH_H

#include <backstair/patch.h>

#include "jit/arena.h"
#include "jit/patch_code.h"
#include "jit/sites.h"

typedef enum bks_form { BKS_FORM_OTHER, BKS_FORM_LLVM_CALL, BKS_FORM_CALL, BKS_FORM_JUMP } bks_form;

/* Leads to whatever `slot` holds, from within reach of a site. */
typedef struct bks_veneer {
    uint64_t code; /* 0 for none */
    uint64_t *slot;
} bks_veneer;

struct bks_patch {
    void *garbage[2]; /* overwritten while it waits for readers to leave */
    const bks_record *record;
    bks_area area;
    uint64_t start;
    size_t size, resume;
    bks_arena *arena; /* NULL if the code is the user's own, or a module's */
    bks_form form, original_form;
    bool uses_veneer;
    bks_veneer veneer;
    bks_hook hook;
    void *hook_context;
    uint64_t trampoline;
    uint8_t original[]; /* three times `size`: then a change, and what that replaces */
};

/* Has the site call `trampoline`, and that `hook`. It takes the lock itself. */
bks_status bks_patch_set_hook(bks_patch *patch, void (*trampoline)(void), bks_hook hook,
                              void *context, bks_error *error);

/* Runs the hook of the patch whose call returns to `address`. It needs no lock. */
void bks_patch_run_hook(uint64_t address, bks_cursor *cursor);

/* Puts back the original bytes if `restore` is set, and frees it once no reader can hold it. */
void bks_patch_release(bks_patch *patch, bool restore);

/* The patch whose call returns to `address`, or NULL; a search as in jit/sites.h. */
const bks_patch *bks_patch_returning_to(bks_lookup *lookup, uint64_t address);

/* Where a branch to `target` should lead: there, or to the patch's veneer. It makes the veneer if
 * it must, but leaves its slot alone. */
bks_status bks_patch_route(bks_patch *patch, uint64_t target, uint64_t *destination,
                           bks_error *error);

bks_status bks_veneer_take(uint64_t near, bks_veneer *veneer, bks_error *error);
void bks_veneer_give(const bks_veneer *veneer);

/* Whether a branch from anywhere in a site reaches. */
static inline bool bks_in_reach(uint64_t site, uint64_t target) {
    const uint64_t reach = BKS_BIT(BKS_REACH_BITS) - BKS_BIT(20);
    return target - site + reach < 2 * reach;
}

static inline bool bks_patch_is_live(const bks_patch *patch) {
    return patch->arena && patch->arena->patches_live;
}

/* The offset of the site's call or jump, or of the instruction that loads LLVM's target. */
size_t bks_patch_branch_offset(const bks_patch *patch, bks_form form);

enum { BKS_LARGEST_REWRITE = 256 };

/* Changes an arena's code as bks_jit_rewrite() says. */
bks_status bks_code_rewrite(bks_arena *arena, void *address, const uint8_t *after, size_t size,
                            bks_error *error);

/* Call this before a branch is led to code that may be new, which no core may run before it has
 * serialized. */
bks_status bks_code_sync_if_changed(bks_error *error);

/* Counts the changes to code that not every thread is known to have seen. */
extern uint64_t bks_unsynced_patches;

#endif
