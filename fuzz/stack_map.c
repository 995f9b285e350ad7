/* A stack map section, and every question that can be asked of it, at frames that CFI leads to.
 * Covers: src/format/stackmap/decode.c src/format/stackmap/parse.c src/roots/lookup.c
 * src/roots/values.c */
#include <backstair/stackmap.h>

#include "arch/effect.h"
#include "arch/sites.h"
#include "format/stackmap/section.h"
#include "support/scene.h"

enum { EH_FRAME = FUZZ_TABLE_1, STACK_MAP = FUZZ_TABLE_2 };
enum { MAX_SITES = 8, LARGEST_VALUE = 80 };

static void check_value(const bks_location *location, const bks_cursor *cursor) {
    FUZZ_CHECK(location->kind >= BKS_LOCATION_REGISTER && location->kind <= BKS_LOCATION_CONSTANT);
    size_t size = bks_min(location->size, LARGEST_VALUE) + location->number % 2;
    uint8_t *value = malloc(size + !size);
    FUZZ_CHECK(value);
    bks_status status = bks_location_read(location, cursor, value, size);
    bool is_constant = location->kind == BKS_LOCATION_CONSTANT;
    if (is_constant && !bks_cursor_guessed(cursor))
        FUZZ_CHECK(status == BKS_OK &&
                   !memcmp(value, &location->value, bks_min(location->size, sizeof(int64_t))));
    status = bks_location_write(location, cursor, value, size);
    FUZZ_CHECK(status != BKS_OK || (!is_constant && location->kind != BKS_LOCATION_DIRECT));
    free(value);
}

static void check_values(const bks_site *site, const bks_cursor *cursor) {
    bks_status (*const lists[])(const bks_site *, size_t, bks_location *) = {
        bks_site_location, bks_site_live_out, bks_site_deopt};
    const size_t counts[] = {site->location_count, site->live_out_count, site->deopt_count};
    for (size_t list = 0; list < BKS_COUNT(lists); list++) {
        bks_location location;
        size_t index = 0;
        for (; lists[list](site, index, &location) == BKS_OK; index++)
            check_value(&location, cursor);
        FUZZ_CHECK(index == counts[list]);
    }
    uint64_t value;
    FUZZ_CHECK((bks_site_read(site, 0, cursor, &value) == BKS_END) == !site->location_count);
}

static void check_site(const fuzz_scene *scene, const bks_stack_map *map, const bks_site *site) {
    FUZZ_CHECK(site->address == site->function->address + site->offset);
    FUZZ_CHECK(site->is_statepoint || !site->deopt_count);
    const bks_site *found = NULL;
    while ((found = bks_stack_map_find_site(map, site->id, found)) != site)
        FUZZ_CHECK(found && found->id == site->id);
    for (found = NULL; (found = bks_site_at_address(map, site->address, found)) != site;)
        FUZZ_CHECK(found && found->address == site->address);

    bks_cursor cursor;
    fuzz_scene_cursor(scene, site->address + scene->setup.variant, &cursor);
    found = bks_site_at(map, &cursor);
    FUZZ_CHECK(found ? bks_cursor_pc(&cursor) - found->address <= BKS_FURTHEST_RETURN
                     : scene->setup.variant);
    check_values(site, &cursor);
    /* In the caller, registers are saved in memory or lost. */
    if (bks_cursor_step(&cursor) == BKS_OK)
        check_values(site, &cursor);
}

static void check_map(const fuzz_scene *scene, const bks_stack_map *map) {
    FUZZ_CHECK(bks_stack_map_arch(map) == scene->cpu->arch);
    const bks_site *site = bks_stack_map_site(map, 0);
    uint64_t first;
    FUZZ_CHECK(bks_map_first_address(scene->parts[STACK_MAP], &first) == (site != NULL));
    FUZZ_CHECK(!site || site->address == first);
    for (size_t i = 0; i < MAX_SITES && (site = bks_stack_map_site(map, i)); i++)
        check_site(scene, map, site);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, NULL);
    bks_span bytes = scene.parts[STACK_MAP];
    scene.module.sections[BKS_SECTION_EH_FRAME] = fuzz_scene_section(&scene, EH_FRAME);
    scene.module.sections[BKS_SECTION_STACK_MAP] =
        (bks_section){fuzz_scene_address(&scene, STACK_MAP), bytes.size, NULL};
    bks_stack_map *map = NULL, *copy = NULL;
    bks_error error = {0};
    bks_status status = bks_stack_map_parse(bytes.data, bytes.size, scene.cpu->arch, &map, &error);
    fuzz_check_error(status, &error);
    FUZZ_CHECK(status == BKS_OK || error.offset <= bytes.size);
    FUZZ_CHECK(bks_stack_map_open_target(scene.target, &copy, &error) == status || !bytes.size);
    if (status == BKS_OK)
        check_map(&scene, scene.setup.pc % 2 ? copy : map);
    uint64_t address;
    (void)bks_map_first_address(bytes, &address);
    bks_effect effect;
    FUZZ_CHECK(!bks_x86_classify(scene.parts[FUZZ_CODE], &effect) ||
               effect.length <= scene.parts[FUZZ_CODE].size);
    bks_stack_map_destroy(map);
    bks_stack_map_destroy(copy);
    fuzz_scene_deinit(&scene);
}
