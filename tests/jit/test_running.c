/* Code that runs while the arena around it changes. */
#include <backstair/backtrace.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "jit/jit.h"
#include "os/private_code.h"
#include "support/relay.h"
#include "support/unit.h"

/* As "rwx" with dashes. No mapping at all may be both writable and executable. */
static const char *access_at(const void *address) {
    static char found[4];
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        return "unknown";
    for (char line[4352]; fgets(line, sizeof line, maps);) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);
        uint64_t end = strtoull(rest + 1, &rest, 16);
        if (rest[2] == 'w' && rest[3] == 'x')
            fail_msg("%s", line);
        if (start <= bks_address(address) && bks_address(address) < end)
            memcpy(found, rest + 1, 3);
    }
    fclose(maps);
    return found;
}

static void check_protection(bks_backing backing, unsigned publish) {
    const bks_jit_options options = {
        .size = sizeof options, .backing = backing, .publish = publish};
    bks_jit *jit;
    assert_ok(bks_jit_create(&options, &jit, NULL));
    for (int round = 0; round < 2; round++) {
        bks_region r;
        const bks_layout layout = {.code_size = 1, .rodata_size = 1, .data_size = 1};
        assert_ok(bks_jit_reserve(jit, &layout, &r, NULL));
        assert_string_equal(access_at(r.code.write), "rw-");
        *(char *)r.code.write = *(char *)r.rodata.write = (char)(round + 1);
        assert_ok(bks_jit_commit(jit, &r, NULL, 1, NULL));
        assert_string_equal(access_at(r.code.address), "r-x");
        assert_int_equal(access_at((char *)r.code.address - 8)[0], 'r');
        assert_string_equal(access_at(r.rodata.address), "r--");
        assert_string_equal(access_at(r.data.address), "rw-");
        assert_int_equal(*(char *)r.code.address + *(char *)r.rodata.address, 2 * (round + 1));
        assert_ok(bks_jit_retire(jit, &r, 1, NULL));
    }
    bks_jit_destroy(jit);
}

/* qemu-user lists the two as one mapping. */
static bool maps_tell_code_from_data(void) {
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_READ | PROT_EXEC), 0);
    bool differ = access_at(pages)[2] != 'x' && access_at(pages + page)[2] == 'x';
    munmap(pages, 2 * page);
    return differ;
}

TEST(nothing_is_writable_and_executable) {
#ifndef __x86_64__
    if (!maps_tell_code_from_data())
        skip();
#endif
    assert_true(maps_tell_code_from_data());
    check_protection(BKS_BACKING_DUAL, 0);
    check_protection(BKS_BACKING_DUAL, BKS_PUBLISH_GDB);
    check_protection(BKS_BACKING_PAGES, 0);
}

static _Atomic(void *) resident;
static atomic_bool stop;
static atomic_long walks, short_walks;

static void walk(void *const *rest) {
    (void)rest;
    void *frames[32];
    bks_stop why;
    int count = bks_backtrace_from(NULL, frames, 32, &why);
    short_walks +=
        why != BKS_STOP_END_OF_STACK || count < 3 || frames[1] != (char *)resident + RELAY_RETURN;
    walks++;
}

static void *keep_running(void *unused) {
    while (!stop)
        relay_run((void *const[]){resident, (void *)walk});
    return unused;
}

static void do_nothing(void *const *rest) { (void)rest; }

static void grow_beside_a_runner(unsigned publish, bool swap_pages) {
    bks_jit *jit = relay_jit(publish, 0);
    resident = relay_add(jit, "resident").code.address;
    stop = walks = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_running, NULL), 0);
    for (int round = 0; round < 1000 || walks < 50000; round++) {
        const bks_region region = relay_add(jit, "visitor");
        assert_ptr_equal(region.code.address,
                         (char *)resident + bks_align_up(RELAY_SIZE, BKS_ARENA_UNIT));
        if (swap_pages)
            assert_ok(bks_os_swap_private(region.code.address, relay_bytes, RELAY_SIZE,
                                          BKS_ACCESS_EXECUTE, NULL));
        relay_run((void *const[]){region.code.address, (void *)do_nothing});
        assert_ok(bks_jit_retire(jit, &region, 1, NULL));
    }
    stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(short_walks, 0);
    bks_jit_destroy(jit);
}

TEST(threads_run_while_a_shared_page_gains_a_function) { grow_beside_a_runner(0, false); }
TEST(threads_run_while_a_private_page_gains_a_function) {
    grow_beside_a_runner(BKS_PUBLISH_GDB, false);
}
TEST(threads_run_while_a_private_page_is_swapped) { grow_beside_a_runner(BKS_PUBLISH_GDB, true); }

/* Enough of them to leave malloc() for slabs, and to fill several of libgcc's groups. */
TEST(freed_space_is_reused) {
    enum { COUNT = 40000 };
    static bks_region regions[COUNT];
    bks_jit *jit = relay_jit(0, 0);
    for (size_t i = 0; i < COUNT; i++)
        regions[i] = relay_add(jit, "first");
    const char *end = regions[COUNT - 1].code.address;
    uint64_t seed = 6;
    for (size_t round = 0; round < COUNT / 100; round++) {
        bks_region *batch = &regions[random_below(&seed, COUNT - 100)];
        assert_ok(bks_jit_retire(jit, batch, 100, NULL));
        for (size_t i = 0; i < 100; i++) {
            batch[i] = relay_add(jit, round % 2 ? "second" : "a name that takes another size");
            assert_true((char *)batch[i].code.address <= end);
        }
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(bks_entry_find(bks_address(regions[i].code.address))->record.id,
                         regions[i].id);
    bks_jit_destroy(jit);
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_writable_and_executable),
        cmocka_unit_test(threads_run_while_a_shared_page_gains_a_function),
        cmocka_unit_test(threads_run_while_a_private_page_gains_a_function),
        cmocka_unit_test(threads_run_while_a_private_page_is_swapped),
        cmocka_unit_test(freed_space_is_reused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
