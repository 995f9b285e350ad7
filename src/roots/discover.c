/* A table is known by its header, by counts that add up, and by a function in the image's own code.
 * An object file that the image merely holds as data has no such function. */
#include "roots/discover.h"

#include <stdlib.h>

#include "base/writer.h"
#include "image/elf/loaded.h"
#include "os/self.h"

enum { PAGE = BKS_SMALLEST_PAGE, ALIGNMENT = BKS_STACK_MAP_ALIGNMENT };

typedef struct search {
    bks_loaded_elf image;
    uint64_t end; /* of the segment */
    bks_writer tables;
} search;

/* Moves *at past what it reads. */
static bool take(const search *s, uint64_t *at, void *into, size_t size) {
    if (!bks_fits(*at, size, s->end) || bks_os_guarded_read(*at, into, size) != BKS_OK)
        return false;
    *at += size;
    return true;
}

static bool pass_functions(const search *s, const bks_raw_table *table, uint64_t *at) {
    uint64_t records = 0;
    bool has_own = false;
    for (uint32_t i = 0; i < table->function_count; i++) {
        bks_raw_function function;
        if (!take(s, at, &function, sizeof function) || !function.record_count ||
            function.record_count > table->record_count - records)
            return false;
        records += function.record_count;
        const bks_elf_segment *segment = bks_loaded_segment_of(&s->image, function.address);
        has_own |= segment && (segment->flags & BKS_PF_X);
    }
    return has_own && records == table->record_count;
}

/* The end of the table that starts at `at`, or 0 if none does. */
static uint64_t end_of_table(const search *s, uint64_t at) {
    bks_raw_table table;
    if (!take(s, &at, &table, sizeof table) || !pass_functions(s, &table, &at))
        return 0;
    at += table.constant_count * sizeof(uint64_t);
    for (uint32_t i = 0; i < table.record_count; i++) {
        bks_raw_record record;
        bks_raw_live_outs live;
        if (!take(s, &at, &record, sizeof record))
            return 0;
        at = bks_align_up(at + record.location_count * sizeof(bks_raw_location), ALIGNMENT);
        if (!take(s, &at, &live, sizeof live))
            return 0;
        at = bks_align_up(at + live.count * sizeof(bks_raw_live_out), ALIGNMENT);
    }
    return at <= s->end ? at : 0;
}

/* Returns where the search goes on. */
static uint64_t search_page(search *s, uint64_t start) {
    uint32_t words[PAGE / sizeof(uint32_t)];
    uint64_t end = bks_min(bks_align_down(start, PAGE) + PAGE, s->end);
    if (bks_os_guarded_read(start, words, end - start) != BKS_OK)
        return end;
    for (uint64_t at = start; at + ALIGNMENT <= end; at += ALIGNMENT) {
        const uint32_t *head = &words[(at - start) / sizeof *words];
        uint64_t table_end = head[0] == BKS_STACK_MAP_VERSION && head[1] ? end_of_table(s, at) : 0;
        if (!table_end)
            continue;
        void *copy = bks_write_zeros(&s->tables, table_end - at);
        if (copy)
            (void)bks_os_guarded_read(at, copy, table_end - at);
        return table_end;
    }
    return end;
}

static bool may_hold_addresses(const bks_loaded_elf *image, const bks_elf_segment *segment) {
    return (segment->flags & BKS_PF_W) || !image->bias ||
           (bks_loaded_dynamic_value(image, BKS_DT_FLAGS) & BKS_DF_TEXTREL);
}

bks_status bks_discover_stack_map(const bks_module *module, bool is_thorough,
                                  bks_map_section **section, bks_error *error) {
    search s = {0};
    if (!bks_os_page_is_readable(module->start) ||
        !bks_loaded_here(module->start, module->base, &s.image))
        return bks_fail(error, BKS_ERROR_UNAVAILABLE,
                        "neither its file nor its memory tells whether it has a stack map");
    for (size_t i = 0; i < s.image.segment_count; i++) {
        const bks_elf_segment *segment = &s.image.segments[i];
        if (segment->type != BKS_PT_LOAD || !(is_thorough || may_hold_addresses(&s.image, segment)))
            continue;
        uint64_t start = s.image.bias + segment->address;
        s.end = start + segment->file_size;
        for (uint64_t at = bks_align_up(start, ALIGNMENT); at < s.end;)
            at = search_page(&s, at);
    }
    bks_status status = BKS_END;
    if (s.tables.failed)
        status = bks_fail_no_memory(error);
    else if (s.tables.size)
        status =
            bks_map_section_parse(bks_writer_span(&s.tables), BKS_HOST_ARCH, true, section, error);
    bks_writer_deinit(&s.tables);
    return status;
}
