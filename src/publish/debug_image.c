#include "publish/debug_image.h"

#include "format/dwarf/emit.h"
#include "image/elf/write.h"
#include "jit/jit.h"
#include "os/self.h"
#include "publish/debug_info.h"

/* Debuggers drop sections that overlap another file's, so a section spans no gap that could come to
 * hold a region. */
static bool are_neighbours(const bks_registry_region *first, const bks_registry_region *second) {
    uint64_t end = first->start + first->code_size;
    return second->start ==
           (bks_entry_of(first)->adopted ? end : bks_align_up(end, BKS_ARENA_UNIT));
}

bks_writer bks_debug_image(const bks_registry_region *const *records, size_t count) {
    bks_elf_writer elf;
    bks_elf_writer_init(&elf);
    bks_writer frames = {0};
    bks_eh_writer frame_writer = {.out = &frames};
    bks_debug_info debug = {0};
    for (size_t i = 0; i < count;) {
        size_t last = i;
        while (last + 1 < count && are_neighbours(records[last], records[last + 1]))
            last++;
        uint64_t base = records[i]->start;
        uint16_t text =
            bks_elf_add_text(&elf, base, records[last]->start + records[last]->code_size - base);
        for (; i <= last; i++) {
            const bks_contents contents = bks_contents_of(records[i]);
            for (size_t n = 0; n < contents.function_count; n++) {
                const bks_named_code f = bks_contents_function(&contents, n);
                bks_elf_add_function(&elf, f.name, text, f.start - base, f.end - f.start);
            }
            const bks_cfi cfi = bks_record_frames(records[i]);
            bks_eh_copy_all(&frame_writer, &cfi);
            bks_debug_info_add(&debug, &contents);
        }
    }
    bks_eh_finish(&frame_writer);
    bks_elf_add_data(&elf, ".eh_frame", &frames);
    bks_elf_add_data(&elf, ".debug_abbrev", &debug.abbrev);
    bks_elf_add_data(&elf, ".debug_info", &debug.info);
    bks_elf_add_data(&elf, ".debug_line", &debug.line);
    return bks_elf_writer_finish(&elf, BKS_HOST_CPU.elf_machine);
}
