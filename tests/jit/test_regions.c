/* Reserving, committing and retiring, against a plain list as the model. */
#include <backstair/jit.h>
#include <backstair/target.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/unit.h"

static bks_jit *create(bks_backing backing) {
    bks_jit *jit;
    assert_ok(bks_jit_create(
        &(bks_jit_options){.size = sizeof(bks_jit_options), .backing = backing}, &jit, NULL));
    return jit;
}

static uint64_t start_of_holder(const void *address) {
    bks_module module;
    bks_status status = bks_target_find_module(bks_target_self(), (uintptr_t)address, &module);
    return status == BKS_OK ? module.start : 0;
}

static void check_block(const bks_block *block, uint8_t fill, size_t alignment) {
    assert_int_equal((uintptr_t)block->address % alignment, 0);
    for (size_t i = 0; i < block->size; i++)
        if (((const uint8_t *)block->address)[i] != fill)
            fail_msg("another region wrote to this block");
}

static void churn(bks_backing backing) {
    enum { SLOTS = 300 };
    bks_jit *jit = create(backing);
    bks_region regions[SLOTS] = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 6000; round++) {
        size_t slot = random_below(&seed, SLOTS);
        size_t alignment = (size_t)16 << (slot % 13);
        bks_region *region = &regions[slot];
        if (region->id) {
            const char *code = region->code.address;
            check_block(&region->code, (uint8_t)slot, alignment);
            check_block(&region->rodata, (uint8_t)slot, 16);
            check_block(&region->data, (uint8_t)slot, 16);
            assert_int_equal(start_of_holder(code + region->code.size - 1), (uintptr_t)code);
            assert_ok(bks_jit_retire(jit, region, 1, NULL));
            assert_int_equal(start_of_holder(code), 0);
            assert_status(bks_jit_retire(jit, region, 1, NULL), BKS_ERROR_NOT_FOUND);
            region->id = 0;
            continue;
        }
        size_t limit = slot % 50 ? 2000 : 1000000;
        const bks_layout layout = {.code_size = 1 + random_below(&seed, limit),
                                   .code_alignment = alignment,
                                   .rodata_size = random_below(&seed, 100),
                                   .data_size = random_below(&seed, 100)};
        assert_ok(bks_jit_reserve(jit, &layout, region, NULL));
        assert_true(region->code.address < region->rodata.address);
        assert_true(region->rodata.address < region->data.address);
        check_block(&region->data, 0, 16);
        memset(region->code.write, (int)slot, region->code.size);
        memset(region->rodata.write, (int)slot, region->rodata.size);
        memset(region->data.write, (int)slot, region->data.size);
        region->code.size -= random_below(&seed, region->code.size);
        assert_ok(bks_jit_commit(jit, region, NULL, 1, NULL));
    }
    bks_jit_destroy(jit);
}

TEST(dual_regions_keep_apart) { churn(BKS_BACKING_DUAL); }
TEST(page_regions_keep_apart) { churn(BKS_BACKING_PAGES); }

TEST(a_child_gets_its_own_code) {
    bks_jit *jit = create(BKS_BACKING_DUAL);
    bks_region region;
    assert_ok(bks_jit_reserve(jit, &(bks_layout){.code_size = 1}, &region, NULL));
    const volatile char *code = region.code.address;
    *(char *)region.code.write = 'p';
    pid_t child = fork();
    if (!child) {
        char inherited = *code;
        *(volatile char *)region.code.write = 'c';
        _exit(inherited == 'p' && *code == 'c' ? 0 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(*code, 'p');
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(dual_regions_keep_apart),
                                       cmocka_unit_test(page_regions_keep_apart),
                                       cmocka_unit_test(a_child_gets_its_own_code)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
