/* VMCOREINFO: the lines of KEY=VALUE in which a kernel says where it lies. */
#ifndef BKS_KERNEL_DUMP_VMCOREINFO_H
#define BKS_KERNEL_DUMP_VMCOREINFO_H

#include "dump/dump.h"

/* These two give text for free(), or NULL if there is none. */

/* The note in the dump's header. */
bks_status vmcoreinfo_from_header(const dump *from, char **text);

/* The first note in memory at or after `*address`, which is moved past it. */
bks_status vmcoreinfo_scan(dump *from, uint64_t *address, char **text);

/* Gives an empty string if the key is absent. */
void vmcoreinfo_text(const char *info, const char *key, char *value, size_t capacity);

/* Keys such as SYMBOL(name) have hexadecimal values, and the others decimal or 0x. These give 0
 * for a key that is absent. */
uint64_t vmcoreinfo_hex(const char *info, const char *key);
uint64_t vmcoreinfo_number(const char *info, const char *key);

bool vmcoreinfo_has(const char *info, const char *key);

#endif
