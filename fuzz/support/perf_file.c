#include "support/perf_file.h"

#include <backstair/mappings.h>

#include "symbol/region_names.h"

enum { MAX_LOOKUPS = 8 };

static struct {
    const char *path;
    bks_span bytes;
    int open_count;
} served;

typedef struct entries {
    bks_perf_code first[MAX_LOOKUPS];
    size_t count;
} entries;

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): for ld --wrap */
bks_status __wrap_bks_os_copy_file(const char *path, uint64_t largest, bks_span *bytes,
                                   bks_error *error) {
    FUZZ_CHECK(served.bytes.size <= largest);
    if (strcmp(path, served.path) != 0)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "%s: no such file", path);
    *bytes = served.bytes;
    served.open_count++;
    return BKS_OK;
}

void __wrap_bks_os_unmap_file(bks_span bytes) {
    served.open_count -= bytes.data == served.bytes.data;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

static bks_status check_entry(void *context, const bks_perf_code *code) {
    entries *seen = context;
    FUZZ_CHECK(fuzz_is_within(code->name, served.bytes));
    FUZZ_CHECK(fuzz_is_within(code->lines, served.bytes));
    FUZZ_CHECK(fuzz_is_within(code->frames, served.bytes));
    if (seen->count < MAX_LOOKUPS)
        seen->first[seen->count++] = *code;
    return BKS_OK;
}

static void check_frame(bks_symbol_sink *sink, const char *function, uint64_t start,
                        const char *file, uint32_t line) {
    (void)sink;
    (void)start;
    FUZZ_CHECK(function && !line == !file);
    fuzz_touch_text(function);
    fuzz_touch_text(file);
}

static void look_up(bks_target *target, const bks_perf_code *code) {
    uint64_t pc = code->start + code->size / 2;
    bks_module module = {0};
    if (bks_target_find_module(target, pc, &module) != BKS_OK) {
        FUZZ_CHECK(code->size > UINT32_MAX || code->start + code->size <= code->start);
        return;
    }
    FUZZ_CHECK(module.start <= pc && pc < module.end && (module.flags & BKS_MODULE_JIT));
    bks_region_names_find(&(bks_symbol_sink){.add_frame = check_frame}, &module, pc);
}

static bks_status read_nothing(void *context, uint64_t address, void *buffer, size_t size) {
    (void)context, (void)address, (void)buffer, (void)size;
    return BKS_ERROR_UNMAPPED;
}

void fuzz_perf_file(bks_span input, fuzz_perf_reader read, const char *path) {
    served.path = path;
    served.bytes = input;
    entries seen = {0};
    bks_error error = {0};
    fuzz_check_error(read(input, check_entry, &seen, &error), &error);

    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = BKS_ARCH_X86_64,
                                     .read = read_nothing,
                                     .files =
                                         &(bks_open_options){.size = sizeof(bks_open_options)}};
    const bks_process_map map = {.size = sizeof map, .pid = 1};
    bks_target *target = NULL;
    FUZZ_CHECK(bks_target_create(&accessors, NULL, &target, NULL) == BKS_OK);
    FUZZ_CHECK(bks_target_set_mappings(target, &map, NULL) == BKS_OK);
    for (size_t i = 0; i < seen.count; i++)
        look_up(target, &seen.first[i]);
    FUZZ_CHECK(served.open_count == (seen.count != 0));
    bks_target_destroy(target);
    FUZZ_CHECK(!served.open_count);
}
