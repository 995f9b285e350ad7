#include "target/minidump/dump.h"

#include <backstair/registry_format.h>
#include <stdarg.h>
#include <stdlib.h>

#include "os/file.h"
#include "target/options.h"

enum { PAGE = 4096, MAX_WARNINGS = 256, TABLE_ENTRY_SIZE = 12 };

#define COUNT_OF(array, type) ((array).size / sizeof(type))

char *bks_dump_copy_text(const char *text) {
    char *copy = text ? malloc(strlen(text) + 1) : NULL;
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

static void keep_text(bks_writer *texts, const char *text) {
    char **slot = bks_write_zeros(texts, sizeof *slot);
    if (slot && !(*slot = bks_dump_copy_text(text)) && text) {
        texts->size -= sizeof *slot;
        texts->failed = true;
    }
}

static void free_texts(bks_writer *texts) {
    for (size_t i = 0; i < COUNT_OF(*texts, char *); i++)
        free(bks_dump_text(texts, i));
    bks_writer_deinit(texts);
}

void bks_dump_warn(bks_dump *dump, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t count = COUNT_OF(dump->warnings, char *);
    if (count <= MAX_WARNINGS)
        keep_text(&dump->warnings, count < MAX_WARNINGS ? text : BKS_FURTHER_WARNINGS);
}

static const bks_minidump_module *module_holding(const bks_dump *dump, uint64_t address) {
    return bks_minidump_find(&dump->contents.modules, sizeof(bks_minidump_module), address);
}

/* A file stands in only for what the process could not have changed. */
static bks_status read_image(bks_dump *dump, uint64_t address, void *buffer, size_t length) {
    const bks_minidump_module *module = module_holding(dump, address);
    if (!module)
        return bks_minidump_explain(&dump->contents, address);
    const bks_dump_image *image = bks_dump_image_of(dump, module);
    uint64_t rva = address - module->range.start;
    bks_coff_section section;
    if (image->file_status != BKS_OK ||
        (bks_pe_section_of(&image->in_file, rva, &section) && (section.flags & BKS_SCN_WRITE)))
        return BKS_ERROR_NOT_IN_DUMP;
    return bks_pe_read(&image->in_file, rva, buffer, length) ? BKS_OK : BKS_ERROR_NOT_IN_DUMP;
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
        else
            BKS_TRY(read_image(dump, at, (uint8_t *)buffer + done, part));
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

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    bks_dump *dump = context;
    const bks_minidump_module *image = module_holding(dump, pc);
    const bks_minidump_table *table = bks_minidump_find(&dump->contents.tables, sizeof *table, pc);
    if (image)
        bks_dump_describe(dump, image, module);
    else if (table)
        describe_table(dump, table, module);
    return image || table ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static bks_status module_at(void *context, size_t index, bks_module *module) {
    bks_dump *dump = context;
    size_t images = COUNT_OF(dump->contents.modules, bks_minidump_module);
    if (index < images)
        bks_dump_describe(dump, (bks_minidump_module *)dump->contents.modules.data + index, module);
    else if (index - images < COUNT_OF(dump->contents.tables, bks_minidump_table))
        describe_table(dump, (bks_minidump_table *)dump->contents.tables.data + (index - images),
                       module);
    else
        return BKS_END;
    return BKS_OK;
}

static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_writer *threads = &((const bks_dump *)context)->contents.threads;
    if (index >= COUNT_OF(*threads, bks_minidump_thread))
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

static const char *warning_at(void *context, size_t index) {
    const bks_writer *warnings = &((const bks_dump *)context)->warnings;
    bool is_lost = warnings->failed && index == COUNT_OF(*warnings, char *);
    return is_lost ? BKS_LOST_WARNINGS : bks_dump_text(warnings, index);
}

static void destroy(void *context) {
    bks_dump *dump = context;
    const bks_minidump *contents = &dump->contents;
    for (size_t i = 0; dump->images && i < COUNT_OF(contents->modules, bks_minidump_module); i++) {
        free(dump->images[i].path);
        bks_os_unmap_file(dump->images[i].file);
    }
    for (size_t i = 0; dump->tables && i < COUNT_OF(contents->tables, bks_minidump_table); i++)
        bks_writer_deinit(&dump->tables[i]);
    bks_map_deinit(&dump->file_uses, NULL);
    free(dump->images);
    free(dump->tables);
    free_texts(&dump->texts);
    free_texts(&dump->warnings);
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

static void add_registry(bks_dump *dump, bks_target *target, uint64_t anchor) {
    uint64_t magic;
    bks_error error;
    if (bks_span_copy(bks_minidump_view(&dump->contents, anchor), 0, &magic, sizeof magic) &&
        magic == BKS_REGISTRY_ANCHOR_MAGIC &&
        bks_target_add_registry(target, anchor, &error) != BKS_OK)
        bks_dump_warn(dump, "%s", error.message);
}

/* An anchor begins a section. A small dump lacks the section tables, and the files may be missing,
 * but it has so little of its modules that each page can be tried. */
static void add_registries(bks_dump *dump, bks_target *target) {
    const bks_minidump_memory *memory = (const bks_minidump_memory *)dump->contents.memory.data;
    const bks_minidump_module *modules = (const bks_minidump_module *)dump->contents.modules.data;
    size_t count = COUNT_OF(dump->contents.memory, bks_minidump_memory);
    bks_pe pe;
    bks_coff_section section;
    for (size_t i = 0; i < COUNT_OF(dump->contents.modules, bks_minidump_module); i++)
        if (bks_dump_loaded_image(dump, &modules[i], &pe) &&
            bks_coff_find_section(&pe.coff, BKS_REGISTRY_PE_SECTION, &section))
            add_registry(dump, target, modules[i].range.start + section.rva);
    size_t budget = dump->contents.is_full ? 0 : dump->file.size / PAGE + count;
    for (size_t i = 0; i < count; i++) {
        const bks_minidump_range *range = &memory[i].range;
        for (uint64_t at = bks_align_up(range->start, PAGE);
             budget && at - range->start < range->size; at += PAGE, budget--)
            if (module_holding(dump, at))
                add_registry(dump, target, at);
    }
}

static bks_status copy_options(bks_dump *dump, const char *path, const bks_open_options *theirs,
                               bks_error *error) {
    bks_open_options options;
    BKS_TRY(bks_open_options_import(&options, theirs, error));
    keep_text(&dump->texts, path);
    keep_text(&dump->texts, options.executable);
    keep_text(&dump->texts, options.sysroot);
    for (size_t i = 0; i < options.search_count; i++)
        keep_text(&dump->texts, options.search[i]);
    return dump->texts.failed ? bks_fail_no_memory(error) : BKS_OK;
}

static bks_status load(bks_dump *dump, const char *path, bks_error *error) {
    const bks_minidump *contents = &dump->contents;
    BKS_TRY(bks_os_map_file(path, &dump->file, error));
    bks_status status = bks_minidump_init(&dump->contents, dump->file, error);
    if (status != BKS_OK) {
        bks_error_prefix(error, "%s", path);
        return status;
    }
    size_t table_count = COUNT_OF(contents->tables, bks_minidump_table);
    dump->images =
        calloc(COUNT_OF(contents->modules, bks_minidump_module) + 1, sizeof *dump->images);
    dump->tables = calloc(table_count + 1, sizeof *dump->tables);
    if (!dump->images || !dump->tables)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < table_count; i++)
        if (!sort_table(((bks_minidump_table *)contents->tables.data)[i].entries, &dump->tables[i]))
            return bks_fail_no_memory(error);
    if (contents->wanted_size > dump->file.size)
        bks_dump_warn(dump,
                      "the minidump is cut short (file has %zu bytes, headers say %" PRIu64 ")",
                      dump->file.size, contents->wanted_size);
    return BKS_OK;
}

bks_status bks_target_open_minidump(const char *path, const bks_open_options *options,
                                    bks_target **target, bks_error *error) {
    static const bks_accessors accessors = {.size = sizeof accessors,
                                            .kind = "minidump",
                                            .arch = BKS_ARCH_X86_64,
                                            .windows = true,
                                            .read = read_memory,
                                            .find_module = find_module,
                                            .module_at = module_at,
                                            .thread_at = thread_at,
                                            .warning_at = warning_at,
                                            .stack_bounds = stack_bounds,
                                            .destroy = destroy};
    bks_dump *dump = calloc(1, sizeof *dump);
    if (!dump)
        return bks_fail_no_memory(error);
    bks_status status = copy_options(dump, path, options, error);
    if (status == BKS_OK)
        status = load(dump, path, error);
    if (status == BKS_OK)
        status = bks_target_create(&accessors, dump, target, error);
    if (status == BKS_OK)
        add_registries(dump, *target);
    else
        destroy(dump);
    return status;
}
