/* Where readers find this copy's registry. */
#ifndef BKS_OS_ANCHOR_H
#define BKS_OS_ANCHOR_H

#include <backstair/registry_format.h>

/* The host's file places it where registry_format.h says. When the library is loaded, it takes
 * over `first` from any copy that is already there. */
extern bks_registry_anchor bks_anchor;

/* Visits the anchor of each loaded copy of the library with our major version, this one included,
 * in an order that all copies agree on. Thread-safe. */
void bks_os_each_anchor(void (*visit)(void *context, bks_registry_anchor *anchor), void *context);

#endif
