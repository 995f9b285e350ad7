#include "publish/contents.h"

#include "base/bisect.h"
#include "os/self.h"

static const void *array_of(bks_span record, uint32_t kind, size_t size, size_t *count) {
    bks_span item = bks_record_item(record, kind);
    *count = item.size / size;
    return item.data;
}

bks_contents bks_contents_of(const bks_registry_region *record) {
    bks_span span = bks_record_span(record);
    const char *name = bks_span_string(bks_record_item(span, BKS_ITEM_NAME), 0);
    bks_contents c = {.record = record,
                      .name = name && *name ? name : "unnamed_jit_code",
                      .strings = (const char *)bks_record_item(span, BKS_ITEM_STRINGS).data};
    c.functions = array_of(span, BKS_ITEM_FUNCTIONS, sizeof *c.functions, &c.function_count);
    c.lines = array_of(span, BKS_ITEM_LINES, sizeof *c.lines, &c.line_count);
    c.inlines = array_of(span, BKS_ITEM_INLINES, sizeof *c.inlines, &c.inline_count);
    c.function_count = bks_max(c.function_count, 1);
    return c;
}

static size_t lines_up_to(const bks_contents *contents, uint64_t offset) {
    return bks_count_up_to(contents->lines, contents->line_count, sizeof *contents->lines,
                           sizeof contents->lines->offset, offset);
}

bks_named_code bks_contents_function(const bks_contents *contents, size_t index) {
    const bks_registry_function whole = {0, contents->record->code_size, 0};
    const bks_registry_function *f = contents->functions ? &contents->functions[index] : &whole;
    const char *name = contents->functions ? contents->strings + f->name : "";
    uint32_t end = f->offset + f->size;
    uint64_t start = contents->record->start + f->offset;
    return (bks_named_code){*name ? name : contents->name, start, start + f->size,
                            bks_max(lines_up_to(contents, f->offset), 1) - 1,
                            end ? lines_up_to(contents, end - 1) : 0};
}

bool bks_contents_line_start(const bks_contents *contents, const bks_named_code *function,
                             size_t line, uint64_t *address) {
    const bks_registry_line *entry = &contents->lines[line];
    *address = bks_max(contents->record->start + entry->offset, function->start);
    return line + 1 == function->end_line || entry[1].offset != entry->offset;
}

bks_cfi bks_record_frames(const bks_registry_region *record) {
    bks_span chain = bks_record_item(bks_record_span(record), BKS_ITEM_CHAIN_FRAME);
    return (bks_cfi){
        .cpu = &BKS_HOST_CPU,
        .section = chain.size ? (bks_section){0, chain.size, chain.data}
                              : bks_record_section(bks_record_span(record), BKS_ITEM_EH_FRAME)};
}
