/* A user's target has all the abilities of a built-in one: by its mappings, or by lying on one. */
#include <backstair/jit.h>
#include <backstair/mappings.h>
#include <backstair/unwind.h>
#include <stdio.h>
#include <stdlib.h>

#include "space/target.h"
#include "support/unit.h"
#include "unwind/walker.h"

enum { MOST_MAPPINGS = 1024 };

/* This process as a dump of it might have it: without the code of its files. */
typedef struct dump {
    bks_target *target;
    bks_mapping mappings[MOST_MAPPINGS];
    char paths[MOST_MAPPINGS][256];
    size_t count;
} dump;

static bks_status read_dump(void *context, uint64_t address, void *buffer, size_t size) {
    dump *d = context;
    for (const bks_mapping *m = d->mappings; m < d->mappings + d->count; m++) {
        if (m->start <= address && address < m->end && m->offset && m->inode &&
            (m->flags & BKS_MAPPING_CODE)) {
            return bks_target_read_file(d->target, address, buffer, size);
        }
    }
    return bks_target_read(bks_target_self(), address, buffer, size);
}

/* A line is "start-end rwxp offset device inode path". */
static void parse_line(char *line, bks_mapping *mapping, char path[256]) {
    mapping->start = strtoull(line, &line, 16);
    mapping->end = strtoull(line + 1, &line, 16);
    mapping->flags = line[3] == 'x' ? BKS_MAPPING_CODE : BKS_MAPPING_NOT_CODE;
    mapping->offset = strtoull(line + sizeof "rwxp", &line, 16);
    mapping->inode = strtoull(strchr(line + 1, ' '), &line, 10);
    line += strspn(line, " ");
    (void)snprintf(path, 256, "%.*s", (int)strcspn(line, "\n"), line);
    mapping->path = path;
}

static dump *dump_create(void) {
    dump *d = calloc(1, sizeof *d);
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!d || !maps)
        abort();
    char line[512];
    for (; d->count < MOST_MAPPINGS && fgets(line, sizeof line, maps); d->count++)
        parse_line(line, &d->mappings[d->count], d->paths[d->count]);
    (void)fclose(maps);
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .kind = "snapshot",
                                     .arch = bks_target_arch(bks_target_self()),
                                     .read = read_dump,
                                     .destroy = free,
                                     .files =
                                         &(bks_open_options){.size = sizeof(bks_open_options)}};
    assert_ok(bks_target_create(&accessors, d, &d->target, NULL));
    const bks_process_map map = {
        .size = sizeof map, .mappings = d->mappings, .mapping_count = d->count};
    assert_ok(bks_target_set_mappings(d->target, &map, NULL));
    return d;
}

static bks_target *layer_on(bks_target *base, bks_accessors accessors, void *context) {
    bks_target *target;
    accessors.size = sizeof accessors;
    accessors.base = base;
    assert_ok(bks_target_create(&accessors, context, &target, NULL));
    return target;
}

/* Returns how many callers there are. */
__attribute__((noinline)) static int assert_walks_as_this_process(bks_target *target) {
    bks_cursor here;
    bks_cursor there;
    bks_registers registers = {0};
    assert_ok(bks_cursor_init_here(&here, 0));
    for (int number = 0; number < 33; number++)
        if (bks_cursor_get(&here, number, &registers.value[number]) == BKS_OK)
            registers.known |= UINT64_C(1) << number;
    assert_ok(bks_cursor_init(&there, target, &registers, BKS_WALK_RETURN_ADDRESS));
    int count = 0;
    for (; bks_cursor_step(&here) == BKS_OK; count++) {
        uint64_t left = bks_cursor_pc(&there) - 1;
        assert_ok(bks_cursor_step(&there));
        assert_int_equal(bks_cursor_pc(&there), bks_cursor_pc(&here));
        assert_int_equal(bks_walker_of(&there)->callee, left);
    }
    assert_status(bks_cursor_step(&there), BKS_END);
    assert_true(count >= 4);
    return count;
}

static void assert_has_region(bks_target *target, const bks_region *region) {
    bks_module module;
    assert_ok(bks_target_find_module(target, (uintptr_t)region->code.address, &module));
    assert_string_equal(module.name, "made");
}

static bks_jit *jit_with_region(bks_region *region) {
    static uint8_t code[16];
    bks_jit *jit;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_adopt(jit, code, sizeof code, region, NULL));
    const bks_description description = {.size = sizeof description, .name = "made"};
    assert_ok(bks_jit_commit(jit, region, &description, 1, NULL));
    return jit;
}

TEST(mappings_give_images_files_and_registries) {
    bks_region region;
    bks_jit *jit = jit_with_region(&region);
    dump *d = dump_create();
    assert_walks_as_this_process(d->target);
    assert_int_equal(bks_target_registry(d->target, 0), bks_registry_anchor_address());
    assert_int_equal(bks_target_registry(d->target, 1), 0);
    assert_has_region(d->target, &region);

    uint8_t code[16];
    assert_ok(bks_target_read_file(d->target, (uintptr_t)dump_create, code, sizeof code));
    assert_memory_equal(code, (const void *)dump_create, sizeof code);
    assert_status(bks_target_read_file(d->target, (uintptr_t)code, code, 1), BKS_ERROR_NOT_IN_DUMP);
    assert_status(bks_target_read_file(d->target, 8, code, 1), BKS_ERROR_UNMAPPED);

    bks_module module;
    assert_ok(bks_target_find_module(d->target, (uintptr_t)dump_create, &module));
    assert_ok(bks_target_set_mappings(d->target,
                                      &(bks_process_map){.size = sizeof(bks_process_map)}, NULL));
    assert_status(bks_target_find_module(d->target, (uintptr_t)dump_create, &module),
                  BKS_ERROR_NOT_FOUND);
    bks_target_destroy(d->target);
    bks_jit_destroy(jit);
}

static void keep_only_code(dump *d) {
    size_t kept = 0;
    for (size_t i = 0; i < d->count; i++)
        if (d->mappings[i].flags & BKS_MAPPING_CODE)
            d->mappings[kept++] = d->mappings[i];
    d->count = kept;
}

static void hand_over(const dump *d, uint32_t flags) {
    const bks_process_map map = {
        .size = sizeof map, .flags = flags, .mappings = d->mappings, .mapping_count = d->count};
    assert_ok(bks_target_set_mappings(d->target, &map, NULL));
}

static bks_mapping *mapping_of(dump *d, uint64_t address) {
    bks_mapping *m = d->mappings;
    while (address - m->start >= m->end - m->start)
        m++;
    return m;
}

TEST(the_mappings_of_code_are_enough) {
    bks_region region;
    bks_jit *jit = jit_with_region(&region);
    dump *d = dump_create();
    bks_module whole, found;
    assert_ok(bks_target_find_module(d->target, (uintptr_t)dump_create, &whole));
    uint8_t id[20];
    assert_int_equal(whole.build_id_size, sizeof id);
    memcpy(id, whole.build_id, sizeof id);
    keep_only_code(d);
    hand_over(d, 0);
    assert_true(assert_walks_as_this_process(d->target) > 3);
    assert_has_region(d->target, &region);
    assert_ok(bks_target_find_module(d->target, (uintptr_t)dump_create, &found));
    assert_true(found.base == whole.base && found.start == whole.start && found.path);

    bks_mapping *own = mapping_of(d, (uintptr_t)dump_create);
    own->build_id = id;
    own->build_id_size = sizeof id;
    id[0]++;
    hand_over(d, BKS_MAP_SAME_IMAGES);
    assert_ok(bks_target_find_module(d->target, (uintptr_t)dump_create, &found));
    assert_status(found.file_status, BKS_ERROR_MISMATCH);

    /* Nothing tells that an image was unmapped, but for other code in its place. */
    id[0]--;
    d->mappings[d->count++] =
        (bks_mapping){.start = own->end, .end = own->end + 4096, .flags = BKS_MAPPING_CODE};
    hand_over(d, BKS_MAP_SAME_IMAGES);
    assert_ok(bks_target_find_module(d->target, own->end - 1, &found));
    assert_true(found.end > own->end && found.path);
    assert_status(bks_target_find_module(d->target, own->end, &found), BKS_ERROR_NOT_FOUND);
    bks_target_destroy(d->target);
    bks_jit_destroy(jit);
}

static void assert_same_frame(const bks_cursor *a, const bks_cursor *b) {
    assert_int_equal(bks_cursor_method(a), bks_cursor_method(b));
    for (int number = 0; number < 33; number++) {
        uint64_t x = 0, y = 0;
        assert_status(bks_cursor_get(a, number, &x), bks_cursor_get(b, number, &y));
        assert_int_equal(x, y);
        assert_status(bks_cursor_location(a, number, &x), bks_cursor_location(b, number, &y));
        assert_int_equal(x, y);
    }
}

/* Returns how many callers there are. */
__attribute__((noinline)) static int walk_beside_evaluator(bks_target *target) {
    bks_cursor here, kept;
    bks_registers registers = {0};
    assert_ok(bks_cursor_init_here(&here, 0));
    for (int number = 0; number < 33; number++)
        if (bks_cursor_get(&here, number, &registers.value[number]) == BKS_OK)
            registers.known |= UINT64_C(1) << number;
    assert_ok(bks_cursor_init(&kept, target, &registers, BKS_WALK_RETURN_ADDRESS));
    int count = 0;
    for (bks_cursor plain = kept; bks_walker_step_uncached(bks_walker_of(&plain)) == BKS_OK;
         count++) {
        assert_ok(bks_cursor_step(&kept));
        assert_same_frame(&kept, &plain);
    }
    assert_true(bks_cursor_step(&kept) != BKS_OK);
    return count;
}

typedef struct counted {
    size_t reads;
    bool hides_tables;
} counted;

static bks_status find_without_bytes(void *context, uint64_t pc, bks_module *module) {
    bks_status status = bks_target_find_module(bks_target_self(), pc, module);
    for (size_t i = 0; i < BKS_SECTION_CAPACITY; i++) {
        module->sections[i].data = NULL;
        if (((counted *)context)->hides_tables)
            module->sections[i].size = 0;
    }
    return status;
}

static bks_status read_counting(void *context, uint64_t address, void *buffer, size_t size) {
    ((counted *)context)->reads++;
    return bks_target_read(bks_target_self(), address, buffer, size);
}

TEST(a_target_keeps_its_rules_until_a_refresh_or_another_module) {
    counted c = {0};
    size_t reads[3];
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = bks_target_arch(bks_target_self()),
                                     .read = read_counting,
                                     .find_module = find_without_bytes};
    bks_target *target;
    assert_ok(bks_target_create(&accessors, &c, &target, NULL));
    for (volatile size_t i = 0; i < 3; i++) {
        c.reads = 0;
        (void)assert_walks_as_this_process(target);
        reads[i] = c.reads;
        if (i == 1)
            assert_ok(bks_target_refresh(target, NULL));
    }
    assert_true(2 * reads[1] < reads[0] && reads[2] == reads[0]);
    for (volatile size_t i = 0; i < 2; i++) {
        c.hides_tables = i;
        assert_true((walk_beside_evaluator(target) == 0) == c.hides_tables);
    }
    bks_target_destroy(target);
}

static size_t shared_puts;

/* Under another key than the file's own, for which earlier tests have left rules. */
static void count_shared(uint64_t file, uint64_t place, uint64_t rule) {
    shared_puts++;
    bks_heap_rule_store.put_shared(~file, place, rule);
}

static uint64_t get_counted(uint64_t file, uint64_t place) {
    return bks_heap_rule_store.get_shared(~file, place);
}

TEST(targets_share_the_rules_of_a_file) {
    bks_rule_store counting = bks_heap_rule_store;
    counting.put_shared = count_shared;
    counting.get_shared = get_counted;
    for (volatile size_t i = 0; i < 2; i++) {
        dump *d = dump_create();
        d->target->space.rules.store = &counting;
        shared_puts = 0;
        walk_beside_evaluator(d->target);
        assert_true(i ? !shared_puts : shared_puts);
        bks_target_destroy(d->target);
    }
}

static bks_status count_return(void *context, bks_return *frame) {
    *(uint64_t *)context = ++frame->state;
    return BKS_OK;
}

TEST(a_layer_keeps_the_abilities_of_its_base) {
    bks_region region;
    bks_jit *jit = jit_with_region(&region);
    dump *d = dump_create();
    bks_target *bases[] = {d->target, bks_target_self()};
    for (size_t i = 0; i < 2; i++) {
        uint64_t counts[2] = {0, 0};
        const bks_accessors counting = {.fix_return = count_return};
        bks_target *lower = layer_on(bases[i], counting, &counts[0]);
        bks_target *upper = layer_on(lower, counting, &counts[1]);
        int callers = assert_walks_as_this_process(upper);
        assert_true(counts[0] == (uint64_t)callers && counts[1] == counts[0]);
        assert_string_equal(bks_target_kind(upper), bks_target_kind(bases[i]));
        assert_ok(bks_target_refresh(upper, NULL));
        assert_has_region(upper, &region);
        bks_target_destroy(upper);
        bks_target_destroy(lower);
    }
    bks_target_destroy(d->target);
    bks_jit_destroy(jit);
}

TEST(warnings_of_every_layer_are_listed_once) {
    bks_target *lower = layer_on(bks_target_self(), (bks_accessors){0}, NULL);
    bks_target *upper = layer_on(lower, (bks_accessors){0}, NULL);
    bks_target_warn(lower, "below");
    bks_target_warn(upper, "above");
    bks_target_warn(upper, "above");
    assert_string_equal(bks_target_warning(upper, 0), "above");
    assert_string_equal(bks_target_warning(upper, 1), "below");
    assert_null(bks_target_warning(upper, 2));
    assert_null(bks_target_warning(lower, 1));
    bks_target_destroy(upper);
    bks_target_destroy(lower);
}

TEST(a_fifth_layer_or_another_cpu_is_refused) {
    bks_target *layers[4] = {bks_target_self()};
    for (size_t i = 1; i < 4; i++)
        layers[i] = layer_on(layers[i - 1], (bks_accessors){0}, NULL);
    bks_target *refused;
    bks_accessors accessors = {.size = sizeof accessors, .base = layers[3]};
    assert_status(bks_target_create(&accessors, NULL, &refused, NULL), BKS_ERROR_LIMIT);
    accessors.base = layers[0];
    accessors.arch = BKS_ARCH_X86_64 + BKS_ARCH_AARCH64 - bks_target_arch(layers[0]);
    assert_status(bks_target_create(&accessors, NULL, &refused, NULL), BKS_ERROR_ARGUMENT);
    for (size_t i = 4; i-- > 1;)
        bks_target_destroy(layers[i]);
}

TEST(this_process_has_only_signal_safe_sources) {
    const bks_open_source *source = bks_target_self()->space.sources;
    assert_non_null(source->calls);
    for (; source->calls; source++)
        assert_true(source->calls->is_signal_safe);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mappings_give_images_files_and_registries),
        cmocka_unit_test(the_mappings_of_code_are_enough),
        cmocka_unit_test(a_target_keeps_its_rules_until_a_refresh_or_another_module),
        cmocka_unit_test(targets_share_the_rules_of_a_file),
        cmocka_unit_test(a_layer_keeps_the_abilities_of_its_base),
        cmocka_unit_test(warnings_of_every_layer_are_listed_once),
        cmocka_unit_test(a_fifth_layer_or_another_cpu_is_refused),
        cmocka_unit_test(this_process_has_only_signal_safe_sources)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
