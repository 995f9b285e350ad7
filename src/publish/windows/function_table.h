#ifndef BKS_PUBLISH_WINDOWS_FUNCTION_TABLE_H
#define BKS_PUBLISH_WINDOWS_FUNCTION_TABLE_H

#include <stdbool.h>

/* Tests set this before they create a JIT, to have it act as on a system without growable tables.
 */
extern bool bks_function_table_forces_fallback;

#endif
