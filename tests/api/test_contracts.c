/* The rules that base.h gives for every function, and the small functions that no area covers. */
#include <backstair/crash.h>
#include <backstair/frame.h>
#include <backstair/open.h>
#include <backstair/patch.h>
#include <backstair/symbol.h>
#include <backstair/tables.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/unit.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OWN_FILE "/proc/self/exe"

#define LATER_FLAG (1U << 30)
#define LATER_VALUE 99

static bks_error error;
static bks_status refresh_result;

/* A custom target that shows this process's memory, and no module. */
static bks_status read_self(void *context, uint64_t address, void *buffer, size_t size) {
    (void)context;
    return bks_target_read(bks_target_self(), address, buffer, size);
}

static bks_status find_nothing(void *context, uint64_t pc, bks_module *module) {
    (void)context, (void)pc, (void)module;
    return BKS_ERROR_NOT_FOUND;
}

static bks_status find_self(void *context, uint64_t pc, bks_module *module) {
    (void)context;
    return bks_target_find_module(bks_target_self(), pc, module);
}

static bks_status refresh_silently(void *context, bks_error *cause) {
    (void)context;
    assert_non_null(cause);
    return refresh_result;
}

static bks_accessors mirror(void) {
    return (bks_accessors){.size = sizeof(bks_accessors),
                           .arch = bks_target_arch(bks_target_self()),
                           .read = read_self,
                           .find_module = find_nothing,
                           .refresh = refresh_silently};
}

/* Room for any options as a later release might have them. */
typedef union any_options {
    size_t size;
    bks_jit_options jit;
    bks_frame_options frame;
    bks_open_options open;
    bks_symbolizer_options symbolizer;
    bks_accessors accessors;
    bks_description description;
    uint8_t bytes[512];
} any_options;

#define MAKER(name, object, call)                                                                  \
    static bks_status name(const any_options *options) {                                           \
        bks_##object *made = NULL;                                                                 \
        bks_status status = call;                                                                  \
        assert_int_equal(made != NULL, status == BKS_OK);                                          \
        bks_##object##_destroy(made);                                                              \
        return status;                                                                             \
    }

MAKER(make_jit, jit, bks_jit_create(&options->jit, &made, &error))
MAKER(make_frame, frame, bks_frame_create(&options->frame, &made, &error))
MAKER(make_symbolizer, symbolizer,
      bks_symbolizer_create(bks_target_self(), &options->symbolizer, &made, &error))
MAKER(make_target, target, bks_target_create(&options->accessors, NULL, &made, &error))
MAKER(open_core, target, bks_target_open_core("", &options->open, &made, &error))
MAKER(open_minidump, target, bks_target_open_minidump("", &options->open, &made, &error))
MAKER(open_process, target, bks_target_open_process(INT_MAX, &options->open, &made, &error))

static bks_status commit(const any_options *options) {
    bks_jit *jit;
    bks_region region;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_reserve(jit, &(bks_layout){.code_size = 16}, &region, NULL));
    bks_status status = bks_jit_commit(jit, &region, &options->description, 1, &error);
    bks_jit_destroy(jit);
    return status;
}

static const struct taker {
    bks_status (*take)(const any_options *options);
    size_t size, flags_offset; /* or 0 */
    bks_status plain;
} takers[] = {
    {make_jit, sizeof(bks_jit_options), offsetof(bks_jit_options, publish), BKS_OK},
    {make_frame, sizeof(bks_frame_options), 0, BKS_OK},
    {make_symbolizer, sizeof(bks_symbolizer_options), offsetof(bks_symbolizer_options, flags),
     BKS_OK},
    {make_target, sizeof(bks_accessors), 0, BKS_OK},
    {commit, sizeof(bks_description), offsetof(bks_description, flags), BKS_OK},
    {open_core, sizeof(bks_open_options), offsetof(bks_open_options, flags), BKS_ERROR_NOT_FOUND},
    {open_minidump, sizeof(bks_open_options), offsetof(bks_open_options, flags),
     BKS_ERROR_NOT_FOUND},
    {open_process, sizeof(bks_open_options), offsetof(bks_open_options, flags),
     BKS_ERROR_NOT_FOUND}};

static any_options options_for(const struct taker *taker, size_t size) {
    any_options options;
    memset(&options, 0, sizeof options);
    if (taker->take == make_target)
        options.accessors = mirror();
    options.size = size;
    return options;
}

#define assert_refused(call, expected)                                                             \
    do {                                                                                           \
        error = (bks_error){0};                                                                    \
        assert_status(call, expected);                                                             \
        assert_status(error.status, expected);                                                     \
        assert_true(error.message[0]);                                                             \
    } while (0)

TEST(a_larger_struct_is_taken_unless_it_uses_a_later_field) {
    for (const struct taker *taker = takers; taker < takers + COUNT(takers); taker++) {
        any_options options = options_for(taker, taker->size + sizeof(void *));
        assert_status(taker->take(&options), taker->plain);
        options.bytes[options.size - 1] = 1;
        assert_refused(taker->take(&options), BKS_ERROR_UNSUPPORTED);
    }
}

TEST(a_crash_handle_is_for_windows) {
    const bks_crash_options options = {.size = sizeof options, .handle = &error};
    assert_refused(bks_crash_install_handler(&options, &error), BKS_ERROR_UNSUPPORTED);
}

TEST(a_size_of_no_release_is_refused) {
    static const size_t slips[] = {0, sizeof(void *), SIZE_MAX};
    for (size_t i = 0; i < COUNT(slips); i++) {
        for (const struct taker *taker = takers; taker < takers + COUNT(takers); taker++) {
            any_options options = options_for(taker, slips[i]);
            assert_refused(taker->take(&options), BKS_ERROR_ARGUMENT);
        }
        assert_refused(bks_crash_install_handler(&(bks_crash_options){.size = slips[i]}, &error),
                       BKS_ERROR_ARGUMENT);
        assert_status(bks_target_thread(bks_target_self(), 0, &(bks_thread){.size = slips[i]}),
                      BKS_ERROR_ARGUMENT);
        assert_status(bks_target_find_procedure(bks_target_self(), (uintptr_t)commit,
                                                &(bks_procedure){.size = slips[i]}),
                      BKS_ERROR_ARGUMENT);
    }
}

TEST(a_larger_output_gets_zeros_for_later_fields) {
    struct {
        bks_procedure known;
        uint64_t later;
    } found = {.known.size = sizeof found, .later = 1};
    assert_ok(bks_target_find_procedure(bks_target_self(), (uintptr_t)commit, &found.known));
    assert_int_equal(found.known.start, (uintptr_t)commit);
    assert_int_equal(found.known.size, sizeof found);
    assert_int_equal(found.later, 0);
}

TEST(a_later_flag_is_refused) {
    const uint32_t flag = LATER_FLAG;
    for (const struct taker *taker = takers; taker < takers + COUNT(takers); taker++) {
        if (!taker->flags_offset)
            continue;
        any_options options = options_for(taker, taker->size);
        memcpy(options.bytes + taker->flags_offset, &flag, sizeof flag);
        assert_refused(taker->take(&options), BKS_ERROR_UNSUPPORTED);
    }
    bks_cursor cursor;
    assert_ok(bks_cursor_init_here(&cursor, BKS_WALK_GUESS));
    assert_ptr_equal(bks_cursor_target(&cursor), bks_target_self());
    assert_status(bks_cursor_init_here(&cursor, flag), BKS_ERROR_UNSUPPORTED);
    assert_status(bks_cursor_step(&cursor), BKS_ERROR_UNAVAILABLE);
    assert_int_equal(bks_cursor_stop(&cursor, NULL, NULL), BKS_STOP_NO_REGISTERS);
    assert_status(bks_cursor_init(&cursor, bks_target_self(), &(bks_registers){0}, 0),
                  BKS_ERROR_UNAVAILABLE);
}

TEST(a_later_enum_value_is_refused) {
    any_options options = {.jit = {.size = sizeof options.jit, .backing = LATER_VALUE}};
    assert_refused(make_jit(&options), BKS_ERROR_UNSUPPORTED);
    options.accessors = mirror();
    options.accessors.arch = LATER_VALUE;
    assert_refused(make_target(&options), BKS_ERROR_UNSUPPORTED);
    bks_stack_map *map;
    assert_refused(bks_stack_map_parse("", 0, LATER_VALUE, &map, &error), BKS_ERROR_UNSUPPORTED);
    assert_refused(bks_stack_map_open_file(OWN_FILE, LATER_VALUE, &map, &error),
                   BKS_ERROR_UNSUPPORTED);
    bks_patch *patch;
    assert_refused(bks_patch_open(&(bks_site){0}, LATER_VALUE, 8, &patch, &error),
                   BKS_ERROR_UNSUPPORTED);
}

TEST(every_value_has_a_name) {
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", BKS_VERSION_MAJOR, BKS_VERSION_MINOR,
                   BKS_VERSION_PATCH);
    assert_string_equal(bks_version(), version);
    assert_string_equal(bks_arch_name(BKS_ARCH_AARCH64), "aarch64");
    assert_string_equal(bks_register_name(BKS_ARCH_X86_64, BKS_RBX), "rbx");
    static const int unknown[] = {-1, LATER_VALUE * LATER_VALUE};
    for (size_t i = 0; i < COUNT(unknown); i++) {
        assert_mentions(bks_status_name(unknown[i]), "unknown");
        assert_string_equal(bks_arch_name(unknown[i]), "unknown");
        assert_string_equal(bks_stop_name(unknown[i]), "unknown");
        assert_string_equal(bks_method_name(unknown[i]), "unknown");
        assert_null(bks_register_name(unknown[i], 0));
        assert_null(bks_register_name(BKS_ARCH_X86_64, unknown[i]));
    }
}

static bks_status object(void *context, const bks_module *module) {
    (void)context, (void)module;
    return BKS_ERROR_LIMIT;
}

static uint64_t add_region(bks_jit *jit, const char *name) {
    bks_region region;
    const bks_description description = {.size = sizeof description, .name = name};
    assert_ok(bks_jit_reserve(jit, &(bks_layout){.code_size = 16}, &region, NULL));
    assert_ok(bks_jit_commit(jit, &region, &description, 1, NULL));
    return (uintptr_t)region.code.address;
}

static void assert_named(bks_symbolizer *symbolizer, uint64_t address, const char *name) {
    const bks_symbol *symbol;
    assert_ok(bks_symbolizer_find(symbolizer, address, &symbol));
    assert_string_equal(symbol->function ? symbol->function : "nothing", name);
}

TEST(a_custom_target_keeps_its_registry_through_a_failed_refresh) {
    bks_jit *jit;
    bks_target *target;
    bks_symbolizer *symbolizer;
    const bks_accessors accessors = mirror();
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    uint64_t first = add_region(jit, "first");
    assert_ok(bks_target_create(&accessors, NULL, &target, NULL));
    assert_string_equal(bks_target_kind(target), "custom");
    assert_ok(bks_symbolizer_create(target, NULL, &symbolizer, NULL));
    assert_named(symbolizer, first, "nothing");
    assert_ok(bks_target_add_registry(target, bks_registry_anchor_address(), NULL));
    assert_refused(bks_target_each_region(target, object, NULL, &error), BKS_ERROR_LIMIT);

    refresh_result = BKS_ERROR_SYSTEM;
    assert_refused(bks_target_refresh(target, &error), BKS_ERROR_SYSTEM);
    refresh_result = BKS_OK;
    assert_ok(bks_target_refresh(target, NULL));
    bks_symbolizer_retarget(symbolizer, target);
    assert_named(symbolizer, first, "first");

    assert_refused(bks_target_each_module(bks_target_self(), object, NULL, &error),
                   BKS_ERROR_LIMIT);
    assert_refused(bks_target_each_region(bks_target_self(), object, NULL, &error),
                   BKS_ERROR_LIMIT);
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
    bks_jit_destroy(jit);
}

static bks_status leave_target(void *context, bks_return *frame) {
    (void)context, (void)frame;
    return BKS_END;
}

TEST(the_frame_that_a_target_rules_out_is_the_outer_one) {
    bks_accessors accessors = mirror();
    accessors.find_module = find_self;
    accessors.fix_return = leave_target;
    bks_target *target;
    assert_ok(bks_target_create(&accessors, NULL, &target, NULL));
    bks_cursor here;
    bks_cursor copy;
    bks_registers registers = {0};
    assert_ok(bks_cursor_init_here(&here, 0));
    for (size_t i = 0; i < COUNT(registers.value); i++)
        if (bks_cursor_get(&here, (int)i, &registers.value[i]) == BKS_OK)
            registers.known |= UINT64_C(1) << i;
    assert_ok(bks_cursor_init(&copy, target, &registers, BKS_WALK_RETURN_ADDRESS));
    uint64_t pc;
    uint64_t sp;
    assert_false(bks_cursor_outer_frame(&copy, &pc, &sp));
    assert_status(bks_cursor_step(&copy), BKS_END);
    assert_true(bks_cursor_outer_frame(&copy, &pc, &sp));
    assert_int_equal(pc, (uintptr_t)__builtin_return_address(0));
    assert_int_equal(sp, (uintptr_t)__builtin_dwarf_cfa());
    bks_target_destroy(target);
}

TEST(this_program_goes_by_the_path_of_its_file) {
    char path[PATH_MAX];
    bks_module module;
    assert_non_null(realpath(OWN_FILE, path));
    assert_ok(bks_target_find_module(bks_target_self(), (uintptr_t)commit, &module));
    assert_string_equal(module.name, path);

    const bks_arch arch = bks_target_arch(bks_target_self());
    bks_tables *tables;
    assert_ok(bks_tables_open_derived(module.path, &tables, NULL));
    bks_tables_destroy(tables);
    assert_ok(bks_tables_open(module.path, &tables, NULL));
    assert_int_equal(bks_tables_arch(tables), arch);
    bks_tables_destroy(tables);
    bks_stack_map *map;
    assert_refused(bks_stack_map_open_file(module.path, 0, &map, &error), BKS_ERROR_NOT_FOUND);
    assert_ok(bks_stack_map_open_target(bks_target_self(), &map, NULL));
    assert_int_equal(bks_stack_map_arch(map), arch);
    assert_null(bks_stack_map_site(map, 0));
    bks_stack_map_destroy(map);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_larger_struct_is_taken_unless_it_uses_a_later_field),
        cmocka_unit_test(a_crash_handle_is_for_windows),
        cmocka_unit_test(a_size_of_no_release_is_refused),
        cmocka_unit_test(a_larger_output_gets_zeros_for_later_fields),
        cmocka_unit_test(a_later_flag_is_refused),
        cmocka_unit_test(a_later_enum_value_is_refused),
        cmocka_unit_test(every_value_has_a_name),
        cmocka_unit_test(a_custom_target_keeps_its_registry_through_a_failed_refresh),
        cmocka_unit_test(the_frame_that_a_target_rules_out_is_the_outer_one),
        cmocka_unit_test(this_program_goes_by_the_path_of_its_file)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
