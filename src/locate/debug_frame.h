/* An ELF file's .debug_frame, which may be compressed. */
#ifndef BKS_LOCATE_DEBUG_FRAME_H
#define BKS_LOCATE_DEBUG_FRAME_H

#include "image/elf/elf.h"

bool bks_has_debug_frame(const bks_elf *elf);

/* *frames is empty if the file has none. It lies in the file, or else in *copy, which is then for
 * free(). */
bks_status bks_read_debug_frame(const bks_elf *elf, bks_span *frames, void **copy,
                                bks_error *error);

#endif
