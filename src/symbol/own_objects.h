/* Whoever put an object on this process's GDB list may free it at any time, and put another in its
 * place. So names are read from a copy. */
#ifndef BKS_SYMBOL_OWN_OBJECTS_H
#define BKS_SYMBOL_OWN_OBJECTS_H

#include <backstair/target.h>

#include "base/map.h"

/* Points `object` at its copy in `copies`, whose values are for free(), or empties it if it has
 * gone. Returns false if memory runs out. */
bool bks_copy_own_object(bks_map *copies, bks_section *object);

#endif
