/* Live values, hooks and patches in code that LLVM compiled into this program. */
#include <sys/mman.h>

#include "roots/builder.h"
#include "roots/program.h"

int64_t every_kind(int64_t a, double *d, int64_t *pair);
int64_t shadowed(int64_t a, int64_t b);
int64_t spilled(int64_t a);
int64_t calling(int64_t a);

static bks_stack_map *map;
static int calls;

/* qemu-user 7.2 ignores cache maintenance. It drops its translation of code that was written
 * through another mapping only when the page becomes writable. */
static void retranslate(uint64_t address) {
    uint64_t page = (uint64_t)getpagesize();
    EXPECT(mprotect(CODE(address & -page), page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    EXPECT(mprotect(CODE(address & -page), page, PROT_READ | PROT_EXEC) == 0);
}

static bks_patch *open_site(uint64_t id, bks_area area, size_t size) {
    bks_patch *patch;
    EXPECT_OK(bks_patch_open(bks_stack_map_find_site(map, id, NULL), area, size, &patch, &error));
    return patch;
}

static void changed(uint64_t id, bks_status status) {
    EXPECT_OK(status);
    retranslate(bks_stack_map_find_site(map, id, NULL)->address);
}

static uint64_t value_of(const bks_site *site, size_t index, const bks_cursor *cursor) {
    uint64_t value;
    EXPECT_OK(bks_site_read(site, index, cursor, &value));
    return value;
}

static void exchange(const bks_site *site, size_t index, const bks_cursor *cursor, const void *old,
                     const void *new, size_t size) {
    bks_location at;
    uint8_t found[16];
    EXPECT(bks_site_location(site, index, &at) == BKS_OK && at.kind == BKS_LOCATION_REGISTER);
    EXPECT_OK(bks_location_read(&at, cursor, found, size));
    EXPECT(!old || memcmp(found, old, size) == 0);
    EXPECT_OK(bks_location_write(&at, cursor, new, size));
}

static void change_every_kind(void *context, const bks_site *site, bks_cursor *cursor) {
    EXPECT(context == &calls && bks_site_at(NULL, cursor) == site);
    EXPECT(value_of(site, 1, cursor) == 1000);
    int64_t *slot = CODE(value_of(site, 2, cursor));
    EXPECT(*slot == 77);
    *slot = 20;
    exchange(site, 0, cursor, NULL, &(int64_t){3}, 8);
    exchange(site, 3, cursor, &(double){2.5}, &(double){-0.25}, 8);
    exchange(site, 4, cursor, (int64_t[]){5, 6}, (int64_t[]){6, 5}, 16);

    /* A walk from here crosses the trampoline. Further out, scratch registers are lost. */
    bks_cursor outer;
    uint64_t value;
    bks_cursor_init_here(&outer, 0);
    while (bks_cursor_sp(&outer) < bks_cursor_sp(cursor))
        EXPECT_OK(bks_cursor_step(&outer));
    EXPECT(bks_cursor_pc(&outer) == site->address + 4);
    outer = *cursor;
    EXPECT_OK(bks_cursor_step(&outer));
    EXPECT(bks_site_read(site, 3, &outer, &value) == BKS_ERROR_UNAVAILABLE);
}

static void anyreg_values(void) {
    changed(
        1, bks_patch_hook(open_site(1, BKS_AREA_PATCHPOINT, 4), change_every_kind, &calls, &error));
    double d = 2.5;
    _Alignas(16) int64_t pair[2] = {5, 6};
    EXPECT(every_kind(1000, &d, pair) == 1023);
    EXPECT(d == -0.25 && pair[0] == 6 && pair[1] == 5);
}

static void break_once(void *patch, const bks_site *site, bks_cursor *cursor) {
    calls++;
    exchange(site, 1, cursor, &(int64_t){7}, &(int64_t){11}, 8);
    changed(3, bks_patch_restore(patch, &error));
    EXPECT_OK(bks_cursor_set(cursor, BKS_REGISTER_PC, site->address));
}

static void shadows(void) {
    bks_patch *patch = open_site(3, BKS_AREA_SHADOW, 4);
    changed(3, bks_patch_hook(patch, break_once, patch, &error));
    EXPECT(shadowed(6, 7) == 60);
    EXPECT(shadowed(6, 7) == 36 && calls == 1);
}

static int64_t successor(int64_t a) { return a + 1; }

static int64_t inspect_caller(int64_t a) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    EXPECT_OK(bks_cursor_step(&cursor));
    const bks_site *site = bks_site_at(NULL, &cursor);
    EXPECT(site != NULL);
    return a + (int64_t)(site->id * 100 + value_of(site, site->location_count - 1U, &cursor));
}

/* This code is no arena's, so a retarget changes a veneer's slot and no instruction. */
static void calls_and_refusals(void) {
    bks_patch *patch = open_site(4, BKS_AREA_STATEPOINT, 12);
    changed(4, bks_patch_call(patch, CODE(inspect_caller), &error));
    EXPECT(spilled(20) == 440);
    EXPECT_OK(bks_patch_retarget(patch, CODE(successor), &error));
    EXPECT(spilled(20) == 21);

    const bks_site *site = bks_stack_map_find_site(map, 5, NULL);
    EXPECT_ERROR(bks_patch_open(site, BKS_AREA_PATCHPOINT, 18, &patch, &error), BKS_ERROR_ARGUMENT,
                 "whole");
    EXPECT_ERROR(bks_patch_open(site, BKS_AREA_PATCHPOINT, 24, &patch, &error), BKS_ERROR_MISMATCH,
                 "no nop");
    patch = open_site(5, BKS_AREA_PATCHPOINT, 20);
    EXPECT_ERROR(bks_patch_retarget(patch, CODE(successor), &error), BKS_ERROR_UNSUPPORTED, "once");
    EXPECT_ERROR(bks_patch_bytes(patch, "ab", 2, &error), BKS_ERROR_ARGUMENT, "multiple of 4");
    EXPECT_ERROR(bks_patch_call(patch, CODE((uintptr_t)successor + 2), &error), BKS_ERROR_ARGUMENT,
                 "multiple of 4");
    changed(5, bks_patch_call(patch, CODE(inspect_caller), &error));
    EXPECT(calling(1) == 556);
    changed(5, bks_patch_nops(patch, &error));
    EXPECT(calling(9) == 9);
}

/* x0 to x28, the flags and v0 to v31, as call_with() loads and stores them. */
typedef struct state {
    uint64_t general[29], flags;
    _Alignas(16) uint64_t vectors[64];
} state;

void call_with(const state *before, state *after, void (*function)(void));
__asm__(".text\n"
        ".macro each_general op, base\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28\n"
        "\\op x\\n, [\\base, #8 * \\n]\n.endr\n.endm\n"
        ".macro each_vector op, base\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,"
        "30,31\n\\op q\\n, [\\base, #240 + 16 * \\n]\n.endr\n.endm\n"
        "call_with:\n"
        "sub sp, sp, #768; str x30, [sp, #752]; each_general str, sp; each_vector str, sp\n"
        "mov x16, x0; mov x30, x2; ldr x0, [x16, #232]; msr nzcv, x0\n"
        "each_general ldr, x16; each_vector ldr, x16\n"
        "blr x30\n"
        "ldr x16, [sp, #8]; each_general str, x16; each_vector str, x16\n"
        "mrs x0, nzcv; str x0, [x16, #232]\n"
        "each_general ldr, sp; each_vector ldr, sp; ldr x30, [sp, #752]; add sp, sp, #768; ret\n"
        ".globl spoil\nspoil:\n"
        "adr x16, 1f; each_vector ldr, x16\n"
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18\nmov x\\n, #1\n.endr\n"
        "msr nzcv, xzr; ret\n"
        ".p2align 4\n1: .zero 752\n");
void spoil(void *context, const bks_site *site, bks_cursor *cursor);

static const uint32_t unit_code[] = {
    0x52800020, 0xd65f03c0, /* mov w0, #1; ret */
    0xa9bf7bfd, 0xd503201f, /* stp x29, x30, [sp, #-16]!; the site */
    0xa8c17bfd, 0xd65f03c0, /* ldp x29, x30, [sp], #16; ret */
    0x52800040, 0xd65f03c0, /* mov w0, #2; ret */
};
enum { ENTRY = 2, SITE = 3, SECOND_STUB = 6 };

static bks_jit *jit;
static const uint32_t *unit;

static bks_patch *open_unit(bks_backing backing) {
    const bks_jit_options options = {.size = sizeof options, .backing = backing};
    const bks_layout layout = {.code_size = sizeof unit_code, .code_alignment = 64};
    bks_region region;
    EXPECT_OK(bks_jit_create(&options, &jit, &error));
    EXPECT_OK(bks_jit_reserve(jit, &layout, &region, &error));
    memcpy(region.code.write, unit_code, sizeof unit_code);
    unit = region.code.address;
    bks_writer table = {0};
    build_table(&table, (uintptr_t)(unit + ENTRY), &(built_record){.id = 1, .offset = 4}, 1);
    const bks_description description = {.size = sizeof description,
                                         .functions = &(bks_function){"unit", 4 * ENTRY, 16, NULL},
                                         .function_count = 1,
                                         .stack_map = {table.data, table.size, 0}};
    EXPECT_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_writer_deinit(&table);
    retranslate((uintptr_t)unit);
    bks_patch *patch;
    EXPECT_OK(
        bks_patch_open(bks_jit_find_site(jit, 1, NULL), BKS_AREA_PATCHPOINT, 4, &patch, &error));
    return patch;
}

static int run_unit(void) { return ((int (*)(void))(uintptr_t)(unit + ENTRY))(); }

static void preserves(void) {
    state before = {.flags = 0xa0000000};
    state after = {0};
    for (uint64_t i = 0; i < BKS_COUNT(before.general); i++)
        before.general[i] = i == 16 ? 0 : ~i;
    for (uint64_t i = 0; i < BKS_COUNT(before.vectors); i++)
        before.vectors[i] = ~(i << 8);
    bks_patch *patch = open_unit(BKS_BACKING_PAGES);
    EXPECT_OK(bks_patch_hook(patch, spoil, NULL, &error));
    call_with(&before, &after, (void (*)(void))(uintptr_t)(unit + ENTRY));
    EXPECT(memcmp(&before, &after, sizeof before) == 0);
    EXPECT_OK(bks_patch_call(patch, CODE(spoil), &error));
    call_with(&before, &after, (void (*)(void))(uintptr_t)(unit + ENTRY));
    EXPECT(memcmp(&before, &after, sizeof before) != 0);
    bks_jit_destroy(jit);
}

static int far_three(void) { return 3; }
static atomic_int running;

static void keep_running(void) {
    for (running = 1; running;) {
        int result = run_unit();
        EXPECT(result >= 1 && result <= 3);
    }
}

static void retargets(void) {
    bks_patch *patch = open_unit(BKS_BACKING_DUAL);
    const void *targets[] = {unit, unit + SECOND_STUB, CODE(far_three)};
    EXPECT_OK(bks_patch_call(patch, unit, &error));
    EXPECT(unit[SITE] == 0x97fffffd); /* bl .-12 */
    thread other = start_thread(keep_running);
    while (!running)
        pause_briefly();
    for (int i = 0; i < 300; i++) {
        EXPECT_OK(bks_patch_retarget(patch, targets[i % 3], &error));
        EXPECT(unit[SITE] >> 26 == 0x25 && (i % 3 != 1 || unit[SITE] == 0x94000003));
    }
    running = 0;
    join_thread(other);
    for (int i = 0; i < 6; i++) {
        EXPECT_OK(bks_patch_retarget(patch, targets[i % 3], &error));
        retranslate((uintptr_t)unit);
        EXPECT(run_unit() == i % 3 + 1);
    }
    EXPECT_OK(bks_patch_jump(patch, unit + SITE + 1, &error));
    EXPECT(unit[SITE] == 0x14000001); /* b .+4 */
    bks_jit_destroy(jit);
}

int main(int count, char **arguments) {
    static const named_case cases[] = {{"anyreg_values", anyreg_values},
                                       {"shadows", shadows},
                                       {"calls_and_refusals", calls_and_refusals},
                                       {"preserves", preserves},
                                       {"retargets", retargets}};
    (void)count;
    EXPECT_OK(bks_stack_map_load(CODE(shadowed), &map, &error));
    (void)run_cases(cases, BKS_COUNT(cases), arguments);
    bks_stack_map_destroy(map);
    return 0;
}
