/* Bad descriptions are refused with their cause, and leave everything as it was. */
#include "publish/visible.h"

static bks_jit *jit;
static char diagnostics[1024];

static void remember(void *context, const char *message) {
    snprintf(context, sizeof diagnostics, "%s", message);
}

static int set_up(void **state) {
    (void)state;
    const bks_jit_options options = {.size = sizeof options,
                                     .publish = BKS_PUBLISH_GDB,
                                     .diagnostic = remember,
                                     .diagnostic_context = diagnostics};
    return bks_jit_create(&options, &jit, NULL);
}

static int tear_down(void **state) {
    (void)state;
    bks_jit_destroy(jit);
    return 0;
}

/* The bad region is the second of a batch. Both can be committed afterwards. */
static void refuse(bks_region bad, bks_description description, bks_status status,
                   const char *reason) {
    const bks_region regions[] = {relay_reserve(jit), bad};
    bks_description descriptions[] = {relay_description("good"), description};
    descriptions[1].size = sizeof description;
    bks_error error;
    assert_status(bks_jit_commit(jit, regions, descriptions, 2, &error), status);
    assert_mentions(error.message, reason);
    assert_visible(&regions[0], false, false);
    assert_visible(&regions[1], false, false);
    descriptions[1] = descriptions[0];
    assert_ok(bks_jit_commit(jit, regions, descriptions, 2, NULL));
    assert_visible(&regions[0], true, true);
    assert_visible(&regions[1], true, true);
    assert_ok(bks_jit_retire(jit, regions, 2, NULL));
}

#define REFUSE(status, reason, ...)                                                                \
    refuse(relay_reserve(jit), (bks_description){__VA_ARGS__}, BKS_ERROR_##status, reason)

TEST(descriptions_must_fit_their_code) {
    REFUSE(ARGUMENT, "function f ends past",
           .functions = &(bks_function){"f", 4, RELAY_SIZE - 3, NULL}, .function_count = 1);
    REFUSE(ARGUMENT, "longer than its 2 bytes",
           .functions = &(bks_function){"f", 0, 2, relay_frame()}, .function_count = 1);
    REFUSE(OVERLAP, "f and g overlap",
           .functions = (bks_function[]){{"f", 0, 8, NULL}, {"g", 7, 2, NULL}},
           .function_count = 2);
    REFUSE(ARGUMENT, "past the end", .lines = &(bks_line){.offset = RELAY_SIZE}, .line_count = 1);
    REFUSE(ARGUMENT, "out of order", .lines = (bks_line[]){{.offset = 2}, {.offset = 1}},
           .line_count = 2);
    REFUSE(ARGUMENT, "no inlined call", .lines = &(bks_line){.inlined = 1}, .line_count = 1);
    REFUSE(ARGUMENT, "parent", .inlines = &(bks_inline){.parent = 1}, .inline_count = 1);
    REFUSE(ARGUMENT, "without its pointer", .line_count = 1);
    REFUSE(UNSUPPORTED, "flags", .flags = 64);
}

/* As gas writes it for a relay, with a relative address that `address` gives meaning to. */
#ifdef __aarch64__
static const uint8_t raw_relay[] = {20,   0,    0,    0, 0,    0,    0,    0,    1,    'z', 'R',  0,
                                    4,    0x78, 30,   1, 0x1b, 0x0c, 31,   0,    0,    0,   0,    0,
                                    28,   0,    0,    0, 28,   0,    0,    0,    0,    0,   0,    0,
                                    28,   0,    0,    0, 0,    0x41, 0x2d, 0x41, 0x0e, 16,  0x9e, 2,
                                    0x43, 0xde, 0x0e, 0, 0x41, 0x2d, 0,    0};
#else
static const uint8_t raw_relay[] = {
    20, 0, 0,    0, 0, 0,    0,    0,  1,    'z', 'R',  0,    1, 0x78, 16, 1, 0x1b, 0x0c,
    7,  8, 0x90, 1, 0, 0,    24,   0,  0,    0,   28,   0,    0, 0,    0,  0, 0,    0,
    12, 0, 0,    0, 0, 0x41, 0x0e, 16, 0x83, 2,   0x4a, 0x0e, 8, 0,    0,  0};
#endif
enum { RAW_START_FIELD = 32 };

static bks_bytes raw_for(const bks_region *region, const uint8_t *bytes, size_t size, int shift) {
    return (bks_bytes){bytes, size, bks_address(region->code.address) - RAW_START_FIELD + shift};
}

TEST(raw_tables_are_checked) {
    bks_region r = relay_reserve(jit);
    refuse(r, (bks_description){.eh_frame = raw_for(&r, raw_relay, sizeof raw_relay, 1)},
           BKS_ERROR_ARGUMENT, "does not hold");
    r = relay_reserve(jit);
    refuse(r, (bks_description){.eh_frame = raw_for(&r, raw_relay, sizeof raw_relay - 5, 0)},
           BKS_ERROR_TRUNCATED, "broken .eh_frame");
    r = relay_reserve(jit);
    refuse(r,
           (bks_description){.frame = relay_frame(),
                             .eh_frame = raw_for(&r, raw_relay, sizeof raw_relay, 0)},
           BKS_ERROR_OVERLAP, "two unwind tables");
}

/* Whatever is accepted reaches libgcc, which aborts on what it cannot parse. */
TEST(mutated_raw_tables_never_reach_the_unwinder_broken) {
    uint64_t seed = 5;
    int accepted = 0;
    for (int round = 0; round < 3000; round++) {
        uint8_t bytes[sizeof raw_relay];
        memcpy(bytes, raw_relay, sizeof bytes);
        for (int i = 0; i < round % 3; i++)
            bytes[random_below(&seed, sizeof bytes)] = (uint8_t)random_next(&seed);
        const bks_region region = relay_reserve(jit);
        const bks_description description = {.size = sizeof description,
                                             .eh_frame = raw_for(&region, bytes, sizeof bytes, 0)};
        if (bks_jit_commit(jit, &region, &description, 1, NULL) == BKS_OK) {
            void *bases[3];
            accepted +=
                bks_find_runtimes()->all[0].find(region.code.address, (void *)bases) != NULL;
        }
        assert_ok(bks_jit_retire(jit, &region, 1, NULL));
    }
    assert_in_range(accepted, 1000, 2500);
}

TEST(ranges_cannot_overlap) {
    static char code[64];
    bks_region regions[2];
    const bks_description descriptions[] = {relay_description("a"), relay_description("b")};
    assert_ok(bks_jit_adopt(jit, code, 32, &regions[0], NULL));
    assert_ok(bks_jit_adopt(jit, code + 31, 32, &regions[1], NULL));
    assert_status(bks_jit_commit(jit, regions, descriptions, 2, NULL), BKS_ERROR_OVERLAP);
    assert_int_equal(entries_for_debuggers(code), 0);
    assert_ok(bks_jit_commit(jit, regions, descriptions, 1, NULL));
    assert_status(bks_jit_commit(jit, regions + 1, descriptions, 1, NULL), BKS_ERROR_OVERLAP);
    assert_status(bks_jit_adopt(jit, code + 8, 1, &(bks_region){0}, NULL), BKS_ERROR_OVERLAP);
    assert_int_equal(entries_for_debuggers(code), 1);
    assert_ok(bks_jit_retire(jit, regions, 2, NULL));

    const bks_region reserved = relay_reserve(jit);
    assert_status(bks_jit_adopt(jit, reserved.code.address, 4, regions, NULL), BKS_ERROR_OVERLAP);
}

TEST(a_double_retire_changes_nothing) {
    const bks_region gone = relay_add(jit, "gone");
    assert_ok(bks_jit_retire(jit, &gone, 1, NULL));
    const bks_region heir = relay_add(jit, "heir");
    assert_ptr_equal(heir.code.address, gone.code.address);
    assert_status(bks_jit_retire(jit, &gone, 1, NULL), BKS_ERROR_NOT_FOUND);
    assert_status(bks_jit_retire(jit, (bks_region[]){heir, heir}, 2, NULL), BKS_ERROR_NOT_FOUND);
    assert_status(bks_jit_commit(jit, &heir, NULL, 1, NULL), BKS_ERROR_NOT_FOUND);
    assert_ok(bks_jit_retire(jit, NULL, 0, NULL));
    assert_ok(bks_jit_commit(jit, NULL, NULL, 0, NULL));
    assert_visible(&heir, true, true);
    assert_ok(bks_jit_retire(jit, &heir, 1, NULL));
    assert_visible(&heir, false, false);
}

TEST(a_function_without_a_table_is_named) {
    const bks_region region = relay_reserve(jit);
    const bks_function functions[] = {{"covered", 0, RELAY_SIZE - 4, relay_frame()},
                                      {"bare", RELAY_SIZE - 4, 4, NULL}};
    const bks_description description = {
        .size = sizeof description, .functions = functions, .function_count = 2};
    assert_ok(bks_jit_commit(jit, &region, &description, 1, NULL));
    assert_mentions(diagnostics, "function bare has no unwind table");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptions_must_fit_their_code),
        cmocka_unit_test(raw_tables_are_checked),
        cmocka_unit_test(mutated_raw_tables_never_reach_the_unwinder_broken),
        cmocka_unit_test(ranges_cannot_overlap),
        cmocka_unit_test(a_double_retire_changes_nothing),
        cmocka_unit_test(a_function_without_a_table_is_named)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
