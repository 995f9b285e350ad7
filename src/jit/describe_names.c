/* A region's functions, lines and inlined calls. */
#include <backstair/registry_format.h>
#include <stdlib.h>

#include "base/map.h"
#include "jit/describe.h"

typedef struct tables {
    bks_writer strings, functions, lines, inlines;
    bks_map files; /* a name's hash to 1 + its offset */
} tables;

static uint32_t add_string(tables *t, const char *text) {
    uint32_t offset = (uint32_t)t->strings.size;
    bks_write_string(&t->strings, text ? text : "");
    return offset;
}

/* File names repeat on almost every line, so each is stored once. */
static uint32_t add_file(tables *t, const char *name) {
    name = name ? name : "";
    uint64_t key = bks_hash_bytes(name, strlen(name));
    uint64_t known = bks_address(bks_map_get(&t->files, key));
    if (known && t->strings.data && !t->strings.failed &&
        !strcmp((const char *)t->strings.data + known - 1, name))
        return (uint32_t)(known - 1);
    uint32_t offset = add_string(t, name);
    t->strings.failed |= !bks_map_put(&t->files, key, bks_pointer(offset + UINT64_C(1)));
    return offset;
}

/* Ties keep the caller's order, which the names' offsets follow. */
static int by_offset(const void *a, const void *b) {
    const bks_registry_function *left = a;
    const bks_registry_function *right = b;
    int order = bks_compare(left->offset, right->offset);
    return order ? order : bks_compare(left->name, right->name);
}

/* Sorts the functions, and keeps the first name of those that cover the same bytes. */
static bks_status order_functions(tables *t, bks_error *error) {
    bks_registry_function *all = (bks_registry_function *)t->functions.data;
    size_t count = t->functions.size / sizeof *all;
    if (count < 2 || t->strings.failed)
        return BKS_OK;
    qsort(all, count, sizeof *all, by_offset);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        const bks_registry_function *last = &all[kept - 1];
        if (all[i].offset >= last->offset + last->size)
            all[kept++] = all[i];
        else if (all[i].offset != last->offset || all[i].size != last->size)
            return bks_fail(error, BKS_ERROR_OVERLAP, "functions %s and %s overlap",
                            (const char *)t->strings.data + last->name,
                            (const char *)t->strings.data + all[i].name);
    }
    t->functions.size = kept * sizeof *all;
    return BKS_OK;
}

static bks_status add_functions(tables *t, const bks_description *d, size_t code_size,
                                bks_error *error) {
    for (size_t i = 0; i < d->function_count; i++) {
        const bks_function *function = &d->functions[i];
        if (!bks_fits(function->offset, function->size, code_size))
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "function %s ends past the region's %zu bytes of code",
                            function->name ? function->name : "without a name", code_size);
        if (!function->size)
            continue;
        const bks_registry_function entry = {function->offset, function->size,
                                             add_string(t, function->name)};
        bks_write_bytes(&t->functions, &entry, sizeof entry);
    }
    return order_functions(t, error);
}

static bks_status add_lines(tables *t, const bks_description *d, size_t code_size,
                            bks_error *error) {
    for (size_t i = 0; i < d->line_count; i++) {
        const bks_line *line = &d->lines[i];
        if (line->offset >= code_size || (i && line->offset < line[-1].offset))
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "line entry %zu is out of order, or past the end of the code", i);
        if (line->inlined > d->inline_count)
            return bks_fail(error, BKS_ERROR_ARGUMENT, "line entry %zu names no inlined call", i);
        const bks_registry_line entry = {line->offset, add_file(t, line->file), line->line,
                                         line->inlined};
        bks_write_bytes(&t->lines, &entry, sizeof entry);
    }
    return BKS_OK;
}

static bks_status add_inlines(tables *t, const bks_description *d, bks_error *error) {
    for (size_t i = 0; i < d->inline_count; i++) {
        const bks_inline *call = &d->inlines[i];
        if (call->parent > i)
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "the parent of inlined call %zu does not come before it", i);
        uint32_t name = add_string(t, call->name);
        const bks_registry_inline entry = {name, add_file(t, call->call_file), call->call_line,
                                           call->parent};
        bks_write_bytes(&t->inlines, &entry, sizeof entry);
    }
    return BKS_OK;
}

bks_status bks_describe_names(const bks_region *region, const bks_description *description,
                              bks_writer *record, bks_error *error) {
    tables t = {0};
    bks_status status = add_functions(&t, description, region->code.size, error);
    if (status == BKS_OK)
        status = add_lines(&t, description, region->code.size, error);
    if (status == BKS_OK)
        status = add_inlines(&t, description, error);

    const uint32_t kinds[] = {BKS_ITEM_FUNCTIONS, BKS_ITEM_LINES, BKS_ITEM_INLINES,
                              BKS_ITEM_STRINGS};
    bks_writer *parts[] = {&t.functions, &t.lines, &t.inlines, &t.strings};
    for (size_t i = 0; i < BKS_COUNT(parts); i++) {
        record->failed |= parts[i]->failed;
        bks_write_item(record, kinds[i], bks_writer_span(parts[i]));
        bks_writer_deinit(parts[i]);
    }
    bks_map_deinit(&t.files, NULL);
    return status;
}
