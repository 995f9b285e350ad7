/* Rewriting the code at a stack map's sites. No page is ever writable and executable at once.
 *
 * Only bks_patch_retarget() is safe while other threads run through the site. For every other
 * change, no thread may be executing in the site. A thread may be inside the site's call, as the
 * patching thread of an inline cache is: in a patchpoint or statepoint, every change but
 * bks_patch_bytes() keeps that return address valid. Under BKS_BACKING_PAGES, no other thread may
 * be running on the site's pages either.
 *
 * Every function here changes nothing if it fails. */
#ifndef BACKSTAIR_PATCH_H
#define BACKSTAIR_PATCH_H

#include <backstair/stackmap.h>

BKS_BEGIN_DECLS

/* The patchable bytes of one site. It lasts as long as the site. */
typedef struct bks_patch bks_patch;

/* A stack map records neither which intrinsic made a site nor its size, so you say both. */
typedef enum bks_area BKS_INT_ENUM {
    BKS_AREA_PATCHPOINT = 0, /* llvm.experimental.patchpoint's <numBytes> */
    BKS_AREA_SHADOW = 1,     /* llvm.experimental.stackmap's <numShadowBytes> */
    BKS_AREA_STATEPOINT = 2  /* gc.statepoint's <num patch bytes>, which end at the site */
} bks_area;

/* Runs with every register saved. `cursor` is at the site's frame, and what is written through it
 * or a copy of it takes effect when the hook returns, but for the SP. A hook in a shadow has
 * replaced the code that followed it, so it must either leave by longjmp() or a throw, or call
 * bks_patch_restore() and set the cursor's PC to the site's address. No lock is held, so any hook
 * may call anything, and need not return. */
typedef void (*bks_hook)(void *context, const bks_site *site, bks_cursor *cursor);

/* Checks `size` against the code: it must stay within the function and clear of other sites, and
 * but for a shadow hold only LLVM's call and nops. The site must be live in this process. Opening
 * it again with the same area and size gives the same patch. A NULL `site`, from a lookup that
 * missed, gives BKS_ERROR_NOT_FOUND. Thread-safe. */
BKS_API bks_status bks_patch_open(const bks_site *site, bks_area area, size_t size,
                                  bks_patch **patch, bks_error *error);

/* These take 5 bytes on x86-64, reach any address and change no register. A smaller site gives
 * BKS_ERROR_LIMIT. On AArch64 they take 4 and may change x16, and all but a jump change x30. LLVM
 * expects that of a patchpoint or statepoint but not of a shadow, so there a hook cannot read those
 * two, and may resume only code that holds nothing in them. SVE state is not saved. Thread-safe. */
BKS_API bks_status bks_patch_call(bks_patch *patch, const void *target, bks_error *error);
BKS_API bks_status bks_patch_jump(bks_patch *patch, const void *target, bks_error *error);
BKS_API bks_status bks_patch_hook(bks_patch *patch, bks_hook hook, void *context, bks_error *error);

/* Fills the area with nops. Thread-safe. */
BKS_API bks_status bks_patch_nops(bks_patch *patch, bks_error *error);

/* Puts `bytes` at the start of the area, and nops after them. Thread-safe. */
BKS_API bks_status bks_patch_bytes(bks_patch *patch, const void *bytes, size_t size,
                                   bks_error *error);

/* Puts back the bytes that were there when the patch was first opened. Thread-safe. */
BKS_API bks_status bks_patch_restore(bks_patch *patch, bks_error *error);

/* Changes where the site's call or jump leads, while other threads run through it. Each goes to the
 * old target or the new, and to the new once this has returned. A NULL `target` stands for the hook
 * that the site last had. The call may be the one that LLVM wrote, if x86-64 code has
 * BKS_BACKING_DUAL or _SHARED_OBJECT. Do not run the site from a signal handler that can interrupt
 * this call. Thread-safe. */
BKS_API bks_status bks_patch_retarget(bks_patch *patch, const void *target, bks_error *error);

BKS_END_DECLS
#endif
