#include "image/elf/note.h"

#include <backstair/registry_format.h>

bool bks_elf_next_note(bks_reader *notes, uint64_t alignment, bks_elf_note *note) {
    if (!bks_reader_left(notes))
        return false;
    size_t unit = alignment == 8 ? 8 : 4;
    uint32_t name_size = bks_read_u32(notes);
    uint32_t descriptor_size = bks_read_u32(notes);
    note->type = bks_read_u32(notes);
    note->name = bks_read_span(notes, name_size);
    bks_reader_skip_padding(notes, unit);
    note->descriptor = bks_read_span(notes, descriptor_size);
    bks_reader_skip_padding(notes, unit);
    return !notes->failed;
}

bool bks_elf_note_is(const bks_elf_note *note, const char *name, uint32_t type) {
    size_t size = strlen(name) + 1;
    return note->type == type && note->name.size == size && !memcmp(note->name.data, name, size);
}

static bool find_aligned(bks_span notes, uint64_t alignment, const char *name, uint32_t type,
                         bks_span *descriptor) {
    bks_reader reader = bks_reader_over(notes);
    bks_elf_note note;
    while (bks_elf_next_note(&reader, alignment, &note)) {
        if (bks_elf_note_is(&note, name, type)) {
            *descriptor = note.descriptor;
            return true;
        }
    }
    return false;
}

/* mold 1.10 puts notes that are padded to 4 bytes in a segment that says 8. */
bool bks_elf_find_note(bks_span notes, uint64_t alignment, const char *name, uint32_t type,
                       bks_span *descriptor) {
    return find_aligned(notes, alignment, name, type, descriptor) ||
           (alignment == 8 && find_aligned(notes, 4, name, type, descriptor));
}

uint64_t bks_elf_find_anchor(bks_span notes, uint64_t alignment, uint64_t address) {
    bks_span descriptor;
    uint64_t distance;
    if (!bks_elf_find_note(notes, alignment, BKS_REGISTRY_NOTE_NAME, BKS_REGISTRY_NOTE_TYPE,
                           &descriptor) ||
        !bks_span_copy(descriptor, 0, &distance, sizeof distance))
        return 0;
    return address + (uint64_t)(descriptor.data - notes.data) + distance;
}
