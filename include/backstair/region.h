/* Reads back what a JIT said of a region, in this process, another or a dump.
 *
 * Each function takes a region from bks_target_each_region() or bks_target_find_module(). The
 * strings that it gives last as long as that module's name does, and one that is damaged is NULL.
 * A module that is no region has an ID of 0 and empty lists. */
#ifndef BACKSTAIR_REGION_H
#define BACKSTAIR_REGION_H

#include <backstair/jit.h>
#include <backstair/target.h>

BKS_BEGIN_DECLS

/* The bks_region.id that the JIT was given for it. Signal-safe. */
BKS_API uint64_t bks_region_id(const bks_module *region);

/* These store the first `capacity` entries and return how many there are, so call them with NULL
 * and 0 to learn the size. Functions and lines come in order of offset, which counts from
 * region->start. A function's `frame` is NULL. A line's `inlined` or a call's `parent` that is
 * damaged becomes 0. Signal-safe. */
BKS_API size_t bks_region_functions(const bks_module *region, bks_function *functions,
                                    size_t capacity);
BKS_API size_t bks_region_lines(const bks_module *region, bks_line *lines, size_t capacity);
BKS_API size_t bks_region_inlines(const bks_module *region, bks_inline *inlines, size_t capacity);

BKS_END_DECLS
#endif
