/* A record's entries in the form in which a JIT gave them. */
#include <backstair/region.h>

#include "registry/record.h"

static bks_span record_of(const bks_module *region) {
    return bks_section_span(&region->sections[BKS_SECTION_REGION]);
}

static bks_span item_of(const bks_module *region, uint32_t kind) {
    return bks_record_item(record_of(region), kind);
}

uint64_t bks_region_id(const bks_module *region) {
    bks_registry_region header;
    return bks_span_copy(record_of(region), 0, &header, sizeof header) ? header.id : 0;
}

size_t bks_region_functions(const bks_module *region, bks_function *functions, size_t capacity) {
    bks_span strings = bks_strings_trim(item_of(region, BKS_ITEM_STRINGS));
    bks_span table = item_of(region, BKS_ITEM_FUNCTIONS);
    bks_registry_function entry;
    for (size_t i = 0; i < capacity && bks_span_copy(table, i * sizeof entry, &entry, sizeof entry);
         i++)
        functions[i] = (bks_function){.name = bks_strings_at(strings, entry.name, NULL),
                                      .offset = entry.offset,
                                      .size = entry.size};
    return table.size / sizeof entry;
}

size_t bks_region_lines(const bks_module *region, bks_line *lines, size_t capacity) {
    bks_span strings = bks_strings_trim(item_of(region, BKS_ITEM_STRINGS));
    bks_span table = item_of(region, BKS_ITEM_LINES);
    size_t inline_count = bks_region_inlines(region, NULL, 0);
    bks_registry_line entry;
    for (size_t i = 0; i < capacity && bks_span_copy(table, i * sizeof entry, &entry, sizeof entry);
         i++)
        lines[i] = (bks_line){.offset = entry.offset,
                              .file = bks_strings_at(strings, entry.file, NULL),
                              .line = entry.line,
                              .inlined = entry.inlined <= inline_count ? entry.inlined : 0};
    return table.size / sizeof entry;
}

size_t bks_region_inlines(const bks_module *region, bks_inline *inlines, size_t capacity) {
    bks_span strings = bks_strings_trim(item_of(region, BKS_ITEM_STRINGS));
    bks_span table = item_of(region, BKS_ITEM_INLINES);
    bks_registry_inline entry;
    for (size_t i = 0; i < capacity && bks_span_copy(table, i * sizeof entry, &entry, sizeof entry);
         i++)
        inlines[i] = (bks_inline){.name = bks_strings_at(strings, entry.name, NULL),
                                  .call_file = bks_strings_at(strings, entry.call_file, NULL),
                                  .call_line = entry.call_line,
                                  .parent = entry.parent <= i ? entry.parent : 0};
    return table.size / sizeof entry;
}
