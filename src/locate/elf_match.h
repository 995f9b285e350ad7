/* Whether an ELF file is the one that was loaded. Signal-safe if the image's memory is. */
#ifndef BKS_LOCATE_ELF_MATCH_H
#define BKS_LOCATE_ELF_MATCH_H

#include "image/elf/elf.h"
#include "image/elf/loaded.h"

typedef enum bks_match {
    BKS_MATCH_NO,
    BKS_MATCH_LIKELY, /* nothing differs, but nothing proves it either */
    BKS_MATCH_YES
} bks_match;

/* By the build ID, which may be empty, and the segments that `image` has, if any. With
 * BKS_MATCH_NO, *why is static text that says what differs. */
bks_match bks_elf_match_headers(const bks_loaded_elf *image, bks_span build_id, const bks_elf *file,
                                const char **why);

/* For a file whose headers are likely: by as much of the image's contents as its memory holds. The
 * buffer is the caller's, since a signal handler's stack has no room for it. */
enum { BKS_MATCH_BUFFER_SIZE = 4096 };
bks_match bks_elf_match_contents(const bks_loaded_elf *image, const bks_elf *file,
                                 uint8_t buffer[BKS_MATCH_BUFFER_SIZE]);

#endif
