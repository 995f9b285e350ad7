/* For crash reporters. A small minidump holds stacks but not the heap, where JIT regions are
 * described. To read a minidump, see open.h. */
#ifndef BACKSTAIR_MINIDUMP_H
#define BACKSTAIR_MINIDUMP_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

/* Anything but BKS_OK ends the visit and becomes its result. */
typedef bks_status (*bks_range_visitor)(void *context, uint64_t address, uint64_t size);

/* Visits the memory that a dump needs in order to show JIT frames with their names and lines: the
 * registry, and each region's record and code. No thread may commit or retire between this call and
 * the copying, so make it while the others are suspended.
 *
 * `target` is bks_target_self(), or another process for a reporter that runs outside it.
 * Signal-safe on this process if `visit` is, and otherwise exclusive. */
BKS_API bks_status bks_minidump_each_range(bks_target *target, bks_range_visitor visit,
                                           void *context);

BKS_END_DECLS
#endif
