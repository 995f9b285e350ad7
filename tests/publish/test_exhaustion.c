/* Each allocation and mapping fails in turn, alone and with all that follow it. */
#include <sys/stat.h>
#include <unistd.h>

#include "support/faults.h"
#include "visible.h"

static char folder[] = "/tmp/backstair-test-XXXXXX";
static char dump_path[64];

static off_t dump_size(void) {
    struct stat status;
    return stat(dump_path, &status) ? 0 : status.st_size;
}

/* Runs a call with a failure armed. If it fails, runs it again with memory to spare. */
#define ATTEMPT(call, after_failure)                                                               \
    do {                                                                                           \
        bks_error error;                                                                           \
        if ((call) == BKS_OK)                                                                      \
            break;                                                                                 \
        assert_true(faults_disarm());                                                              \
        assert_status(error.status, BKS_ERROR_NO_MEMORY);                                          \
        after_failure;                                                                             \
        assert_ok(call);                                                                           \
    } while (0)

static void commit_batch(bks_jit *jit, const bks_region regions[3], bool gdb) {
    const bks_frame_options options = {
        .size = sizeof options, .steps = relay_steps, .step_count = RELAY_STEP_COUNT};
    bks_frame *frame;
    ATTEMPT(bks_frame_create(&options, &frame, &error), (void)0);
    const bks_description rich = {.size = sizeof rich,
                                  .functions = &(bks_function){"rich", 0, RELAY_SIZE, frame},
                                  .function_count = 1,
                                  .lines = (bks_line[]){{0, "a", 1, 0}, {4, "b", 2, 1}},
                                  .line_count = 2,
                                  .inlines = &(bks_inline){"inlined", "c", 3, 0},
                                  .inline_count = 1};
    const bks_description chained = {.size = sizeof chained, .flags = BKS_REGION_FRAME_POINTERS};
    ATTEMPT(bks_jit_commit(jit, regions, &rich, 1, &error), assert_visible(regions, false, false));
    off_t size = dump_size();
    ATTEMPT(bks_jit_commit(jit, regions + 1, (bks_description[]){rich, chained}, 2, &error),
            (assert_visible(&regions[0], true, gdb), assert_visible(&regions[1], false, false),
             assert_visible(&regions[2], false, false), assert_int_equal(dump_size(), size)));
    bks_frame_destroy(frame);
}

static void live_a_life(bks_backing backing, unsigned publish) {
    const bks_jit_options options = {
        .size = sizeof options, .backing = backing, .publish = publish, .directory = folder};
    bool gdb = publish & BKS_PUBLISH_GDB;
    bks_jit *jit;
    ATTEMPT(bks_jit_create(&options, &jit, &error), (void)0);
    bks_region regions[3];
    for (int i = 0; i < 3; i++) {
        const bks_layout layout = {.code_size = RELAY_SIZE, .rodata_size = 8, .data_size = 8};
        ATTEMPT(bks_jit_reserve(jit, &layout, &regions[i], &error), (void)0);
        memcpy(regions[i].code.write, relay_bytes, RELAY_SIZE);
    }
    commit_batch(jit, regions, gdb);
    for (int i = 0; i < 3; i++) {
        assert_visible(&regions[i], true, gdb);
        assert_memory_equal(regions[i].code.address, relay_bytes, RELAY_SIZE);
    }

    /* A retire cannot fail. At worst debuggers lose its neighbours until the next change. */
    assert_ok(bks_jit_retire(jit, &regions[1], 1, NULL));
    assert_visible(&regions[1], false, false);
    faults_disarm();
    assert_ok(bks_jit_retire(jit, &regions[0], 1, NULL));
    assert_visible(&regions[2], true, gdb);
    bks_jit_destroy(jit);
    assert_visible(&regions[2], false, false);
}

static void fail_each(bks_backing backing, unsigned publish) {
    long position = 0;
    for (; !position || faults_struck(); position++) {
        for (int mode = 0; mode < 2; mode++) {
            faults_arm(FAULT_MEMORY | FAULT_MAPPING, position, mode);
            live_a_life(backing, publish);
        }
    }
    assert_true(position > 30);
}

TEST(with_the_defaults) { fail_each(BKS_BACKING_DUAL, 0); }
TEST(with_whole_pages) { fail_each(BKS_BACKING_PAGES, BKS_PUBLISH_GDB); }
TEST(with_debuggers_and_perf) {
    fail_each(BKS_BACKING_DUAL, BKS_PUBLISH_GDB | BKS_PUBLISH_JITDUMP);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(with_the_defaults),
                                       cmocka_unit_test(with_whole_pages),
                                       cmocka_unit_test(with_debuggers_and_perf)};
    if (!mkdtemp(folder))
        return 1;
    snprintf(dump_path, sizeof dump_path, "%s/jit-%d.dump", folder, getpid());
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(dump_path);
    rmdir(folder);
    return failures;
}
