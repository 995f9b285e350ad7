#include "format/ia64/ia64.h"

enum { ENTRY_SIZE = 24, VERSION = 1, LENGTH_UNIT = 8, LONGEST_RECORDS = 1 << 16 };

size_t bks_ia64_entry_count(const bks_module *module) {
    return module->sections[BKS_SECTION_IA64_UNWIND].size / ENTRY_SIZE;
}

bks_status bks_ia64_entry_at(const bks_module *module, const bks_memory *memory, size_t index,
                             bks_ia64_entry *entry, bks_fault *fault) {
    const bks_section *table = &module->sections[BKS_SECTION_IA64_UNWIND];
    uint64_t base = module->sections[BKS_SECTION_IA64_SEGMENT].address;
    uint64_t words[3];
    uint64_t address = table->address + index * ENTRY_SIZE;
    bks_status status = bks_section_read(table, memory, index * ENTRY_SIZE, words, sizeof words);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the unwind table cannot be read", address);
    *entry = (bks_ia64_entry){.start = base + words[0], .end = base + words[1], .info = words[2]};
    if (entry->start > entry->end || entry->start % BKS_IA64_BUNDLE_SIZE)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "an unwind entry has impossible bounds",
                             address);
    return BKS_OK;
}

bks_status bks_ia64_find_entry(const bks_module *module, const bks_memory *memory, uint64_t ip,
                               bks_ia64_entry *entry, bks_fault *fault) {
    bks_ia64_entry gap = {.start = bks_align_down(module->start, BKS_IA64_BUNDLE_SIZE),
                          .end = module->end};
    for (size_t low = 0, high = bks_ia64_entry_count(module); low < high;) {
        size_t middle = low + (high - low) / 2;
        BKS_TRY(bks_ia64_entry_at(module, memory, middle, entry, fault));
        if (ip < entry->start) {
            high = middle;
            gap.end = entry->start;
        } else if (ip >= entry->end) {
            low = middle + 1;
            gap.start = bks_align_down(entry->end, BKS_IA64_BUNDLE_SIZE);
        } else {
            return BKS_OK;
        }
    }
    *entry = gap;
    return BKS_ERROR_NOT_FOUND;
}

/* The block's first word has the version, 16 bits of flags for exception handling, and a length. */
bks_status bks_ia64_load_records(const bks_module *module, const bks_memory *memory,
                                 bks_ia64_entry *entry, bks_fault *fault) {
    const bks_section *segment = &module->sections[BKS_SECTION_IA64_SEGMENT];
    uint64_t address = segment->address + entry->info;
    uint64_t header;
    bks_status status = bks_section_read(segment, memory, entry->info, &header, sizeof header);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the unwind information cannot be read", address);
    if (header >> 48 != VERSION)
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED,
                             "the unwind information has an unknown version", address);
    uint64_t size = (header & UINT32_MAX) * LENGTH_UNIT;
    if (size > LONGEST_RECORDS)
        return bks_fault_set(fault, BKS_ERROR_LIMIT, "the unwind information is over 64 KiB",
                             address);
    entry->records_address = address + sizeof header;
    if (size)
        status =
            bks_section_view(segment, memory, entry->info + sizeof header, size, &entry->records);
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the unwind information is cut short", address);
    return BKS_OK;
}
