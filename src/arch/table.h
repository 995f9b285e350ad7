/* For the files that fill in a CPU's tables. They list the members in order and without
 * designators, since only then can the compiler tell that one is missing. */
#ifndef BKS_ARCH_TABLE_H
#define BKS_ARCH_TABLE_H

#include "arch/effect.h"
#include "arch/landing.h"
#include "arch/sites.h"
#include "arch/stubs.h"

#ifdef __GNUC__
#pragma GCC diagnostic error "-Wmissing-field-initializers"
#endif

#endif
