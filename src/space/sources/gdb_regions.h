/* Shows the objects in another JIT's GDB list as regions, with their functions and stack maps. */
#ifndef BKS_SPACE_SOURCES_GDB_REGIONS_H
#define BKS_SPACE_SOURCES_GDB_REGIONS_H

#include "base/scratch.h"
#include "space/source.h"

/* Visits each run of the object's code that `space` still has from that object. The regions'
 * records go into `records`. A broken object gets a warning. */
bks_status bks_gdb_object_each_region(bks_space *space, const bks_section *object,
                                      bks_scratch *records, const bks_listing *listing);

/* Whether the code at `address` is the object's, and is not better described elsewhere. */
bool bks_gdb_object_holds(bks_space *space, uint64_t object_address, uint64_t address);

#endif
