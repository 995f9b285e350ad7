/* Tables for a loaded image whose .eh_frame_hdr is absent, or lists nothing. Signal-safe. */
#ifndef BKS_OS_LINUX_HEADERLESS_H
#define BKS_OS_LINUX_HEADERLESS_H

#include "image/elf/loaded.h"

/* Looks for .eh_frame in the image's memory. Empty if there is none. */
bks_section bks_discover_eh_frame(const bks_loaded_elf *image);

/* Gives the module its .eh_frame if it lacks that, and if there is room a header with a table.
 * Both last while the image stays loaded. */
void bks_supply_header(const bks_loaded_elf *image, bks_module *module);

#endif
