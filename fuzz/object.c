/* An object that is committed with an address for each section. Nothing is mapped there. It is
 * then loaded into the arena, and not run.
 * Covers: src/object/[a-z]*.c src/jit/object*.c src/format/dwarf/source*.c src/format/dwarf/unit.c
 */
#include <backstair/region.h>

#include "object/object.h"
#include "support/fuzz.h"

enum { MAX_SECTIONS = 256, MAX_LINES = 64 };
#define FIRST_ADDRESS (UINT64_C(0x300) << 36)

static uint64_t find_symbol(void *context, const char *name) {
    (void)context;
    fuzz_touch_text(name);
    return strlen(name) % 2 ? FIRST_ADDRESS - 8 : 0;
}

/* Every third section lies far from the one before. */
static size_t lay_out(bks_span input, bks_object_section *sections) {
    bks_object_file file = {0};
    uint64_t address = FIRST_ADDRESS;
    size_t count = 0;
    bool is_sound = bks_object_file_open(&file, input, NULL) == BKS_OK;
    for (size_t i = 0; is_sound && i < file.section_count && i < MAX_SECTIONS; i++) {
        if (!file.sections[i].is_loadable)
            continue;
        sections[count++] = (bks_object_section){NULL, i, address};
        address += file.sections[i].size + (count % 3 ? 0 : BKS_BIT(24 + input.size % 16));
    }
    bks_object_file_deinit(&file);
    return count;
}

static bks_status check_region(void *count, const bks_module *region) {
    bks_line lines[MAX_LINES];
    size_t line_count = bks_min(bks_region_lines(region, lines, MAX_LINES), MAX_LINES);
    for (size_t i = 0; i < line_count; i++) {
        FUZZ_CHECK(lines[i].offset < region->end - region->start);
        fuzz_touch_text(lines[i].file);
    }
    ++*(size_t *)count;
    return BKS_OK;
}

static size_t count_regions(void) {
    size_t count = 0;
    FUZZ_CHECK(bks_target_each_region(bks_target_self(), check_region, &count, NULL) == BKS_OK);
    return count;
}

/* Nearly every name has an address, so that the link gets further. */
static uint64_t find_import(void *context, const char *name) {
    (void)context;
    fuzz_touch_text(name);
    return *name == 'a' ? 0 : FIRST_ADDRESS;
}

static void load(bks_jit *jit, bks_span input) {
    const bks_object_options options = {.size = sizeof options,
                                        .data = input.data,
                                        .data_size = input.size,
                                        .find_symbol = find_import};
    bks_object *object = NULL;
    bks_error error = {0};
    bks_status status = bks_object_load(jit, &options, &object, &error);
    fuzz_check_error(status, &error);
    FUZZ_CHECK(count_regions() == (status == BKS_OK));
    FUZZ_CHECK(!object || bks_object_find_symbol(object, "twice") != FIRST_ADDRESS);
    bks_object_destroy(object);
    FUZZ_CHECK(!count_regions());
}

static void hear(void *context, const char *message) {
    (void)context;
    fuzz_touch_text(message);
}

void fuzz_one(bks_span input) {
    static bks_jit *jit;
    const bks_jit_options publishing = {
        .size = sizeof publishing, .publish = BKS_PUBLISH_GDB, .diagnostic = hear};
    FUZZ_CHECK(jit || bks_jit_create(&publishing, &jit, NULL) == BKS_OK);
    bks_object_section sections[MAX_SECTIONS];
    const bks_object_options options = {.size = sizeof options,
                                        .data = input.data,
                                        .data_size = input.size,
                                        .sections = sections,
                                        .section_count = lay_out(input, sections),
                                        .find_symbol = find_symbol};
    bks_object *object = NULL;
    bks_error error = {0};
    bks_status status = bks_object_commit(jit, &options, &object, &error);
    fuzz_check_error(status, &error);
    FUZZ_CHECK(!count_regions() || status == BKS_OK);
    bks_object_destroy(object);
    FUZZ_CHECK(!count_regions());
    load(jit, input);
}
