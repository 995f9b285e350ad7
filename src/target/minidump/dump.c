/* A minidump as a target. */
#include <backstair/registry_format.h>
#include <stdlib.h>

#include "image/minidump/minidump.h"
#include "locate/locator.h"
#include "locate/options.h"
#include "os/file.h"
#include "os/search.h"

enum { PAGE = 4096, TABLE_ENTRY_SIZE = 12 };

typedef struct bks_dump {
    bks_target *target;
    bks_span file;
    bks_minidump contents;
    bks_writer *tables; /* for each function table, a sorted copy if it was out of order */
} bks_dump;

static const bks_minidump_module *module_holding(const bks_dump *dump, uint64_t address) {
    return bks_minidump_find(&dump->contents.modules, sizeof(bks_minidump_module), address);
}

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    bks_dump *dump = context;
    if (!bks_fits(address, length, UINT64_MAX))
        return BKS_ERROR_UNMAPPED;
    for (size_t done = 0, part; done < length; done += part) {
        uint64_t at = address + done;
        bks_span dumped = bks_minidump_view(&dump->contents, at);
        /* A dump holds the code around each PC, which a hook may have changed. */
        part = dumped.size ? dumped.size
                           : bks_min(PAGE - at % PAGE, bks_minidump_gap(&dump->contents, at));
        part = bks_min(part, length - done);
        if (dumped.size)
            memcpy((uint8_t *)buffer + done, dumped.data, part);
        else if (module_holding(dump, at))
            BKS_TRY(bks_target_read_file(dump->target, at, (uint8_t *)buffer + done, part));
        else
            return bks_minidump_explain(&dump->contents, at);
    }
    return BKS_OK;
}

static void describe_table(const bks_dump *dump, const bks_minidump_table *table,
                           bks_module *module) {
    const bks_writer *sorted =
        &dump->tables[table - (const bks_minidump_table *)dump->contents.tables.data];
    module->start = table->range.start;
    module->end = table->range.start + table->range.size;
    module->base = table->base;
    module->flags = BKS_MODULE_JIT | BKS_MODULE_WIN64;
    module->sections[BKS_SECTION_PDATA] =
        (bks_section){0, table->entries.size, sorted->size ? sorted->data : table->entries.data};
}

/* The function tables that the process registered. The space finds the images. */
static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    const bks_dump *dump = context;
    const bks_minidump_table *table = bks_minidump_find(&dump->contents.tables, sizeof *table, pc);
    if (!table || module_holding(dump, pc))
        return BKS_ERROR_NOT_FOUND;
    describe_table(dump, table, module);
    return BKS_OK;
}

static bks_status module_at(void *context, size_t index, bks_module *module) {
    const bks_dump *dump = context;
    if (index >= BKS_ITEM_COUNT(dump->contents.tables, bks_minidump_table))
        return BKS_END;
    describe_table(dump, &BKS_ITEMS(dump->contents.tables, bks_minidump_table)[index], module);
    return BKS_OK;
}

static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_writer *threads = &((const bks_dump *)context)->contents.threads;
    if (index >= BKS_ITEM_COUNT(*threads, bks_minidump_thread))
        return BKS_END;
    const bks_minidump_thread *stored = (const bks_minidump_thread *)threads->data + index;
    thread->id = stored->id;
    thread->handle = index;
    thread->name = stored->name && *stored->name ? stored->name : NULL;
    thread->flags = (stored->crashed ? BKS_THREAD_CRASHED : 0) |
                    (stored->has_fault_address ? BKS_THREAD_HAS_FAULT_ADDRESS : 0);
    thread->signal = stored->exception_code;
    thread->fault_address = stored->fault_address;
    thread->registers = stored->registers;
    return BKS_OK;
}

static bks_status stack_bounds(void *context, uint64_t thread, uint64_t sp, uint64_t *low,
                               uint64_t *high) {
    bks_minidump_thread stored;
    if (!bks_span_copy(bks_writer_span(&((const bks_dump *)context)->contents.threads),
                       thread * sizeof stored, &stored, sizeof stored) ||
        sp - stored.stack.start >= stored.stack.size)
        return BKS_ERROR_NOT_FOUND;
    *low = stored.stack.start;
    *high = stored.stack.start + stored.stack.size;
    return BKS_OK;
}

static void destroy(void *context) {
    bks_dump *dump = context;
    const bks_minidump *contents = &dump->contents;
    for (size_t i = 0; dump->tables && i < BKS_ITEM_COUNT(contents->tables, bks_minidump_table);
         i++)
        bks_writer_deinit(&dump->tables[i]);
    free(dump->tables);
    bks_minidump_deinit(&dump->contents);
    bks_os_unmap_file(dump->file);
    free(dump);
}

static int by_first_word(const void *a, const void *b) {
    uint32_t left;
    uint32_t right;
    memcpy(&left, a, sizeof left);
    memcpy(&right, b, sizeof right);
    return bks_compare(left, right);
}

/* RtlAddFunctionTable takes entries in any order, and our decoder bisects. */
static bool sort_table(bks_span entries, bks_writer *sorted) {
    for (size_t at = TABLE_ENTRY_SIZE; at < entries.size; at += TABLE_ENTRY_SIZE) {
        if (by_first_word(entries.data + at - TABLE_ENTRY_SIZE, entries.data + at) > 0) {
            bks_write_bytes(sorted, entries.data, entries.size);
            if (!sorted->failed)
                qsort(sorted->data, sorted->size / TABLE_ENTRY_SIZE, TABLE_ENTRY_SIZE,
                      by_first_word);
            break;
        }
    }
    return !sorted->failed;
}

/* An anchor begins a section. A small dump lacks the section tables, and the files may be missing,
 * but it has so little of its modules that each page can be tried. */
static void add_registries(const bks_dump *dump) {
    const bks_minidump_memory *memory = BKS_ITEMS(dump->contents.memory, bks_minidump_memory);
    size_t count = BKS_ITEM_COUNT(dump->contents.memory, bks_minidump_memory);
    size_t budget = dump->contents.is_full ? 0 : dump->file.size / PAGE + count;
    for (size_t i = 0; i < count; i++) {
        const bks_minidump_range *range = &memory[i].range;
        for (uint64_t at = bks_align_up(range->start, PAGE);
             budget && at - range->start < range->size; at += PAGE, budget--) {
            uint64_t magic;
            bks_error error;
            if (module_holding(dump, at) &&
                bks_span_copy(bks_minidump_view(&dump->contents, at), 0, &magic, sizeof magic) &&
                magic == BKS_REGISTRY_ANCHOR_MAGIC &&
                bks_target_add_registry(dump->target, at, &error) != BKS_OK)
                bks_target_warn(dump->target, error.message);
        }
    }
}

static bks_status set_mappings(const bks_dump *dump, bks_error *error) {
    const bks_minidump_module *modules = BKS_ITEMS(dump->contents.modules, bks_minidump_module);
    size_t count = BKS_ITEM_COUNT(dump->contents.modules, bks_minidump_module);
    bks_mapping *mappings = calloc(count + 1, sizeof *mappings);
    if (!mappings)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        bks_pe_codeview codeview;
        bool has_id = bks_pe_parse_codeview(modules[i].codeview, &codeview);
        mappings[i] = (bks_mapping){.start = modules[i].range.start,
                                    .end = modules[i].range.start + modules[i].range.size,
                                    .path = modules[i].path,
                                    .build_id = has_id ? codeview.id : NULL,
                                    .build_id_size = has_id ? BKS_PE_ID_SIZE : 0,
                                    .timestamp = modules[i].timestamp,
                                    .checksum = modules[i].checksum};
    }
    const bks_process_map map = {.size = sizeof map, .mappings = mappings, .mapping_count = count};
    bks_status status = bks_target_set_mappings(dump->target, &map, error);
    free(mappings);
    return status;
}

static bks_status load(bks_dump *dump, const char *path, bks_error *error) {
    const bks_minidump *contents = &dump->contents;
    BKS_TRY(bks_os_map_file(path, &dump->file, error));
    bks_status status = bks_minidump_init(&dump->contents, dump->file, error);
    if (status != BKS_OK) {
        bks_error_prefix(error, "%s", path);
        return status;
    }
    size_t table_count = BKS_ITEM_COUNT(contents->tables, bks_minidump_table);
    dump->tables = calloc(table_count + 1, sizeof *dump->tables);
    if (!dump->tables)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < table_count; i++)
        if (!sort_table(((bks_minidump_table *)contents->tables.data)[i].entries, &dump->tables[i]))
            return bks_fail_no_memory(error);
    if (contents->wanted_size > dump->file.size) {
        char text[128];
        (void)snprintf(text, sizeof text,
                       "the minidump is cut short (file has %zu bytes, headers say %" PRIu64 ")",
                       dump->file.size, contents->wanted_size);
        bks_target_warn(dump->target, text);
    }
    BKS_TRY(set_mappings(dump, error));
    add_registries(dump);
    return BKS_OK;
}

/* Images are also looked for in the dump's own folder. */
static bks_status make_target(bks_dump *dump, const char *path, const bks_open_options *options,
                              bks_error *error) {
    bks_open_options files;
    char folder[BKS_LONGEST_PATH];
    BKS_TRY(bks_open_options_import(&files, options, error));
    const char **search = calloc(files.search_count + 1, sizeof *search);
    if (!search)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < files.search_count; i++)
        search[i] = files.search[i];
    if (bks_folder_of(path, folder, sizeof folder))
        search[files.search_count++] = folder;
    files.size = sizeof files;
    files.search = search;
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .kind = "minidump",
                                     .arch = BKS_ARCH_X86_64,
                                     .windows = true,
                                     .read = read_memory,
                                     .find_module = find_module,
                                     .module_at = module_at,
                                     .thread_at = thread_at,
                                     .stack_bounds = stack_bounds,
                                     .destroy = destroy,
                                     .files = &files};
    bks_status status = bks_target_create(&accessors, dump, &dump->target, error);
    free((void *)search);
    return status;
}

bks_status bks_target_open_minidump(const char *path, const bks_open_options *options,
                                    bks_target **target, bks_error *error) {
    bks_dump *dump = calloc(1, sizeof *dump);
    if (!dump)
        return bks_fail_no_memory(error);
    bks_status status = make_target(dump, path, options, error);
    if (status != BKS_OK) {
        free(dump);
        return status;
    }
    status = load(dump, path, error);
    if (status == BKS_OK)
        *target = dump->target;
    else
        bks_target_destroy(dump->target);
    return status;
}
