#include "symbol/region_names.h"

#include "base/bisect.h"
#include "registry/record.h"

static const char *find_function(const bks_module *module, bks_span record, bks_span strings,
                                 uint64_t offset, uint64_t *start) {
    bks_span functions = bks_record_item(record, BKS_ITEM_FUNCTIONS);
    bks_registry_function function;
    *start = module->start;
    /* With an object, the region's name is that of a whole unit, and the object has the rest. */
    if (!functions.size)
        return module->sections[BKS_SECTION_OBJECT].size ? NULL : module->name;
    if (!bks_record_find_function(functions, offset, &function))
        return NULL;
    *start += function.offset;
    return bks_span_string(strings, function.name);
}

void bks_region_names_find(bks_symbol_sink *sink, const bks_module *module, uint64_t address) {
    bks_span record = bks_section_span(&module->sections[BKS_SECTION_REGION]);
    if (!record.size)
        return;
    bks_span strings = bks_record_item(record, BKS_ITEM_STRINGS);
    bks_span inlines = bks_record_item(record, BKS_ITEM_INLINES);
    uint64_t offset = address - module->start, start;
    const char *function = find_function(module, record, strings, offset, &start);

    bks_registry_line at = {0};
    (void)bks_copy_last_up_to(bks_record_item(record, BKS_ITEM_LINES), offset, &at, sizeof at);
    bks_registry_inline call;
    /* A parent must be an earlier entry, which also keeps a damaged record from looping. */
    while (at.inlined &&
           bks_span_copy(inlines, (at.inlined - 1) * sizeof call, &call, sizeof call) &&
           call.parent < at.inlined) {
        sink->add_frame(sink, bks_span_string(strings, call.name), 0,
                        at.line ? bks_span_string(strings, at.file) : NULL, at.line);
        at = (bks_registry_line){0, call.call_file, call.call_line, call.parent};
    }
    if (at.inlined)
        at.line = 0;
    sink->add_frame(sink, function, function ? start : 0,
                    at.line ? bks_span_string(strings, at.file) : NULL, at.line);
}
