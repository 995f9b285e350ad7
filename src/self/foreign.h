/* This process's code sources for what others have registered. Signal-safe. */
#ifndef BKS_SELF_FOREIGN_H
#define BKS_SELF_FOREIGN_H

#include "space/source.h"

extern const bks_code_source bks_own_unwinders_source, bks_own_gdb_list_source,
    bks_own_function_tables_source;

#endif
