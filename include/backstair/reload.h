/* Hot reload. Callers call a function through its trampoline, whose address never changes. To
 * replace the function, commit the new code, redirect the trampoline, and retire the old region
 * once no thread is inside it. It works with every backing, and never writes to code. */
#ifndef BACKSTAIR_RELOAD_H
#define BACKSTAIR_RELOAD_H

#include <backstair/jit.h>

BKS_BEGIN_DECLS

typedef struct bks_trampolines bks_trampolines;

/* Commits one region of `count` trampolines, at most 2^24. Each must be redirected before its first
 * call. Thread-safe. */
BKS_API bks_status bks_trampolines_create(bks_jit *jit, size_t count, bks_trampolines **trampolines,
                                          bks_error *error);

/* Retires the region, so call it before bks_jit_destroy(). Accepts NULL. Exclusive. */
BKS_API void bks_trampolines_destroy(bks_trampolines *trampolines);

/* What callers call, or NULL if there is no such trampoline. It leaves no frame, and changes no
 * register but x16 on AArch64. Signal-safe. */
BKS_API void *bks_trampolines_address(const bks_trampolines *trampolines, size_t index);

/* Sends every call that begins after this to `code`, with one atomic store. Returns where calls
 * went before, which is NULL at first and if there is no such trampoline. Signal-safe. */
BKS_API void *bks_trampolines_redirect(bks_trampolines *trampolines, size_t index, void *code);

BKS_END_DECLS
#endif
