/* Live values and hooks in code that LLVM compiled into this program. */
#include <setjmp.h>

#include "program.h"

int64_t every_kind(int64_t a, int64_t b, double *d, int64_t *pair);
void wide(int64_t *four);
int64_t shadowed(int64_t a, int64_t b);
int64_t spilled(int64_t a);
int64_t calling(int64_t a);
int64_t callee(int64_t a);

static bks_stack_map *map;
static int calls;

int64_t callee(int64_t a) { return a + 1; }

static bks_patch *open_site(uint64_t id, bks_area area, size_t size) {
    bks_patch *patch;
    EXPECT_OK(bks_patch_open(bks_stack_map_find_site(map, id, NULL), area, size, &patch, &error));
    return patch;
}

static bks_location location_of(const bks_site *site, size_t index, bks_location_kind kind) {
    bks_location location;
    EXPECT_OK(bks_site_location(site, index, &location));
    EXPECT(location.kind == kind);
    return location;
}

static uint64_t value_of(const bks_site *site, size_t index, const bks_cursor *cursor) {
    uint64_t value;
    EXPECT_OK(bks_site_read(site, index, cursor, &value));
    return value;
}

static void change_every_kind(void *context, const bks_site *site, bks_cursor *cursor) {
    EXPECT(context == &calls && site->id == 1 && bks_site_at(NULL, cursor) == site);
    EXPECT(value_of(site, 1, cursor) == 1000 && value_of(site, 2, cursor) == 0x54321);
    EXPECT(value_of(site, 4, cursor) == (uint64_t)-7);
    EXPECT(value_of(site, 5, cursor) == UINT64_C(81985529216486895));
    EXPECT((uint16_t)value_of(site, 8, cursor) == 0x4321);

    bks_location at = location_of(site, 3, BKS_LOCATION_DIRECT);
    int64_t *slot = (int64_t *)(uintptr_t)value_of(site, 3, cursor);
    EXPECT(*slot == 77 && bks_location_write(&at, cursor, slot, 8) == BKS_ERROR_ARGUMENT);
    *slot = 20;
    at = location_of(site, 5, BKS_LOCATION_CONSTANT);
    EXPECT(at.pooled && bks_location_write(&at, cursor, slot, 8) == BKS_ERROR_ARGUMENT);

    double d;
    at = location_of(site, 6, BKS_LOCATION_REGISTER);
    EXPECT(bks_location_read(&at, cursor, &d, sizeof d) == BKS_OK && d == 2.5);
    EXPECT_OK(bks_location_write(&at, cursor, &(double){-0.25}, sizeof d));

    /* The vector is changed through its live-out. */
    int64_t pair[2];
    uint16_t number = location_of(site, 7, BKS_LOCATION_REGISTER).number;
    size_t index = 0;
    do
        EXPECT_OK(bks_site_live_out(site, index++, &at));
    while (at.number != number);
    EXPECT(bks_location_read(&at, cursor, pair, sizeof pair) == BKS_OK && pair[1] == 6);
    EXPECT_OK(bks_location_write(&at, cursor, (int64_t[]){pair[1], pair[0]}, sizeof pair));

    at = location_of(site, 0, BKS_LOCATION_REGISTER);
    EXPECT_OK(bks_location_write(&at, cursor, &(int64_t){3}, 8));

    /* One frame further out, no register that a callee may overwrite is known. */
    bks_cursor caller = *cursor;
    at = location_of(site, 6, BKS_LOCATION_REGISTER);
    EXPECT_OK(bks_cursor_step(&caller));
    EXPECT(bks_location_read(&at, &caller, &d, sizeof d) == BKS_ERROR_UNAVAILABLE);
}

static void anyreg_values(void) {
    EXPECT_OK(
        bks_patch_hook(open_site(1, BKS_AREA_PATCHPOINT, 16), change_every_kind, &calls, &error));
    double d = 2.5;
    _Alignas(16) int64_t pair[2] = {5, 6};
    EXPECT(every_kind(1000, 0x54321, &d, pair) == 1023);
    EXPECT(d == -0.25 && pair[0] == 6 && pair[1] == 5);
}

static void add_lanes(void *context, const bks_site *site, bks_cursor *cursor) {
    (void)context;
    int64_t lanes[4];
    bks_location at = location_of(site, 0, BKS_LOCATION_REGISTER);
    EXPECT(at.size == sizeof lanes);
    EXPECT_OK(bks_location_read(&at, cursor, lanes, sizeof lanes));
    for (int i = 0; i < 4; i++)
        lanes[i] += i + 1;
    EXPECT_OK(bks_location_write(&at, cursor, lanes, sizeof lanes));
}

static void wide_vectors(void) {
    if (!has_avx()) {
        puts("this CPU lacks AVX");
        return;
    }
    EXPECT_OK(bks_patch_hook(open_site(2, BKS_AREA_PATCHPOINT, 5), add_lanes, NULL, &error));
    int64_t four[4] = {0};
    for (int64_t round = 1; round <= 2; round++) {
        wide(four);
        EXPECT(four[0] == round && four[2] == 3 * round && four[3] == 4 * round);
    }
}

static void break_once(void *patch, const bks_site *site, bks_cursor *cursor) {
    calls++;
    bks_location at = location_of(site, 1, BKS_LOCATION_REGISTER);
    EXPECT(value_of(site, 0, cursor) == 6);
    EXPECT_OK(bks_location_write(&at, cursor, &(int64_t){11}, 8));
    EXPECT_OK(bks_patch_restore(patch, &error));
    EXPECT_OK(bks_cursor_set(cursor, BKS_REGISTER_PC, site->address));
}

static jmp_buf escape;

static void leave(void *context, const bks_site *site, bks_cursor *cursor) {
    (void)context;
    calls = (int)value_of(site, 1, cursor);
    longjmp(escape, 1);
}

static void shadows(void) {
    bks_patch *patch = open_site(3, BKS_AREA_SHADOW, 5);
    calls = 0;
    EXPECT_OK(bks_patch_hook(patch, break_once, patch, &error));
    EXPECT(shadowed(6, 7) == 60);
    EXPECT(shadowed(6, 7) == 36 && calls == 1);
    EXPECT_OK(bks_patch_hook(patch, leave, NULL, &error));
    if (!setjmp(escape))
        calls = -(int)shadowed(1, 42);
    EXPECT(calls == 42);
    EXPECT_OK(bks_patch_restore(patch, &error));
}

BKS_NOINLINE static int64_t inspect_caller(int64_t a) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    EXPECT(!bks_site_at(NULL, &cursor));
    EXPECT_OK(bks_cursor_step(&cursor));
    const bks_site *site = bks_site_at(NULL, &cursor);
    EXPECT(site != NULL);
    if (!site->is_statepoint)
        return (int64_t)(site->id * 100 + value_of(site, 0, &cursor));
    bks_location at;
    int64_t value;
    EXPECT(site->deopt_count == 2 && bks_site_deopt(site, 0, &at) == BKS_OK);
    EXPECT(at.kind == BKS_LOCATION_INDIRECT && value_of(site, 3, &cursor) == (uint64_t)a);
    EXPECT_OK(bks_location_write(&at, &cursor, &(int64_t){2 * a}, 8));
    EXPECT_OK(bks_location_read(&at, &cursor, &value, sizeof value));
    return value + (int64_t)value_of(site, 4, &cursor);
}

static void patched_statepoint(void) {
    bks_patch *patch = open_site(4, BKS_AREA_STATEPOINT, 21);
    EXPECT_OK(bks_patch_call(patch, CODE(inspect_caller), &error));
    EXPECT(spilled(20) == 49);
    EXPECT_OK(bks_patch_retarget(patch, CODE(callee), &error));
    EXPECT(spilled(20) == 21);
}

/* The stackmap that follows has the call's return address, and must not be taken for it. */
static void call_inside_patchpoint(void) {
    bks_patch *patch = open_site(5, BKS_AREA_PATCHPOINT, 13);
    EXPECT_ERROR(bks_patch_retarget(patch, CODE(callee), &error), BKS_ERROR_UNSUPPORTED, "cannot");
    EXPECT_OK(bks_patch_call(patch, CODE(inspect_caller), &error));
    EXPECT(calling(1) == 555);
}

static void unloading(void) {
    bks_stack_map *again;
    EXPECT_ERROR(bks_stack_map_load(CODE(wide), &again, &error), BKS_ERROR_OVERLAP, "already");
    EXPECT_ERROR(bks_stack_map_load(&again, &again, &error), BKS_ERROR_NOT_FOUND, "lies in no");
    uint64_t address = bks_stack_map_find_site(map, 3, NULL)->address;
    EXPECT_OK(bks_patch_hook(open_site(3, BKS_AREA_SHADOW, 5), leave, NULL, &error));
    bks_stack_map_destroy(map);
    EXPECT(!bks_site_at_address(NULL, address, NULL) && shadowed(6, 7) == 36);
    EXPECT_OK(bks_stack_map_load(CODE(wide), &map, &error));
    EXPECT(strcmp(bks_site_at_address(NULL, address, NULL)->function->name, "shadowed") == 0);
}

int main(int count, char **arguments) {
    static const named_case cases[] = {{"anyreg_values", anyreg_values},
                                       {"wide_vectors", wide_vectors},
                                       {"shadows", shadows},
                                       {"patched_statepoint", patched_statepoint},
                                       {"call_inside_patchpoint", call_inside_patchpoint},
                                       {"unloading", unloading}};
    (void)count;
    EXPECT_OK(bks_stack_map_load(CODE(wide), &map, &error));
    (void)run_cases(cases, BKS_COUNT(cases), arguments);
    bks_stack_map_destroy(map);
    return 0;
}
