#include "image/dump_kind.h"

#include "image/elf/elf.h"
#include "image/minidump/layout.h"

/* A process's core has virtual addresses alone. A kernel's has physical ones, or from QEMU one
 * segment at zero. The table of segments may well go on past the head. */
static bks_dump_kind kind_of_elf(bks_span head) {
    bks_elf elf;
    if (!bks_elf_peek(head, &elf) || elf.header.type != BKS_ET_CORE ||
        elf.header.word_class != BKS_ELFCLASS64)
        return BKS_DUMP_OTHER_ELF;
    bool is_at_zero = false;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(&elf, i, &segment); i++) {
        if (segment.type != BKS_PT_LOAD)
            continue;
        if (segment.physical_address)
            return BKS_DUMP_KERNEL;
        is_at_zero = !segment.address;
    }
    return is_at_zero ? BKS_DUMP_KERNEL : BKS_DUMP_CORE;
}

bks_dump_kind bks_dump_kind_of(bks_span file) {
    const bks_span head = {file.data, bks_min(file.size, BKS_DUMP_HEAD_SIZE)};
    uint32_t signature;
    if (bks_is_elf(head))
        return kind_of_elf(head);
    if (bks_span_copy(head, 0, &signature, sizeof signature) && signature == MDMP_SIGNATURE)
        return BKS_DUMP_MINIDUMP;
    if (bks_span_starts_with(head, "KDUMP   ") || bks_span_starts_with(head, "makedumpfile"))
        return BKS_DUMP_KERNEL;
    return bks_span_starts_with(head, "ProblemType: ") ? BKS_DUMP_APPORT : BKS_DUMP_UNMARKED;
}
