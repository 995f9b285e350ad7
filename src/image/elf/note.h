/* ELF notes. Signal-safe. */
#ifndef BKS_IMAGE_ELF_NOTE_H
#define BKS_IMAGE_ELF_NOTE_H

#include "base/reader.h"

typedef struct bks_elf_note {
    uint32_t type;
    bks_span name, descriptor;
} bks_elf_note;

/* `alignment` is that of the segment or section. Returns false at the end, where `notes->failed`
 * tells whether the last note was cut short. */
bool bks_elf_next_note(bks_reader *notes, uint64_t alignment, bks_elf_note *note);

bool bks_elf_note_is(const bks_elf_note *note, const char *name, uint32_t type);

bool bks_elf_find_note(bks_span notes, uint64_t alignment, const char *name, uint32_t type,
                       bks_span *descriptor);

/* The address of the registry anchor that `notes`, loaded at `address`, point to; or 0. */
uint64_t bks_elf_find_anchor(bks_span notes, uint64_t alignment, uint64_t address);

#endif
