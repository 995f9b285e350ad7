/* The JIT registry in a target's memory: its list, lookups, records, names, lines and tables. The
 * anchor begins the first table, and the records lie in the second.
 * Covers: src/registry/lookup.c src/registry/record.c src/symbol/region_names.c
 * src/space/sources/registry.c */
#include <backstair/frame.h>
#include <backstair/stackmap.h>
#include <backstair/symbol.h>

#include "registry/record.h"
#include "registry/writer.h"
#include "roots/builder.h"
#include "support/scene.h"

enum { TREE = FUZZ_TABLE_1, RECORDS = FUZZ_TABLE_2 };
enum { MAX_REGIONS = 6, CODE_SIZE = 16 };

typedef struct survey {
    fuzz_scene *scene;
    bks_symbolizer *symbolizer;
    size_t count;
} survey;

static void check_module(const bks_module *module) {
    bks_span record = bks_section_span(&module->sections[BKS_SECTION_REGION]);
    FUZZ_CHECK(module->start <= module->end && (module->flags & BKS_MODULE_JIT));
    FUZZ_CHECK(record.size >= sizeof(bks_registry_region));
    fuzz_touch(record.data, record.size);
    fuzz_touch_text(module->name);
    for (size_t kind = 0; kind < BKS_SECTION_CAPACITY; kind++)
        FUZZ_CHECK(fuzz_is_within(bks_section_span(&module->sections[kind]), record));
}

static void check_address(const survey *s, uint64_t address) {
    bks_module module;
    if (bks_target_find_module(s->scene->target, address, &module) == BKS_OK)
        FUZZ_CHECK(module.start <= address && address < module.end);
    const bks_symbol *symbol;
    FUZZ_CHECK(bks_symbolizer_find(s->symbolizer, address, &symbol) == BKS_OK && symbol);
    for (; symbol; symbol = symbol->outer) {
        FUZZ_CHECK(symbol->start <= address && (!symbol->outer || !symbol->start));
        fuzz_touch_text(symbol->function);
        fuzz_touch_text(symbol->file);
    }
}

static bks_status visit(void *context, const bks_module *module) {
    survey *s = context;
    check_module(module);
    if (s->count++ < MAX_REGIONS)
        check_address(s, module->start + s->scene->setup.variant % CODE_SIZE);
    return BKS_OK;
}

static void check_stack_maps(bks_target *target) {
    bks_stack_map *map = NULL;
    bks_error error = {0};
    fuzz_check_error(bks_stack_map_open_target(target, &map, &error), &error);
    const bks_site *site;
    for (size_t i = 0; map && (site = bks_stack_map_site(map, i)); i++)
        fuzz_touch_text(site->function->name);
    bks_stack_map_destroy(map);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, NULL);
    survey s = {.scene = &scene};
    bks_error error = {0};
    FUZZ_CHECK(bks_symbolizer_create(scene.target, NULL, &s.symbolizer, NULL) == BKS_OK);
    uint64_t anchor = fuzz_scene_address(&scene, TREE);
    fuzz_check_error(bks_target_add_registry(scene.target, anchor, &error), &error);
    bks_status listed = bks_target_each_region(scene.target, visit, &s, &error);
    fuzz_check_error(listed, &error);
    check_stack_maps(scene.target);

    FUZZ_CHECK(bks_target_refresh(scene.target, &error) == BKS_OK);
    bks_symbolizer_retarget(s.symbolizer, scene.target);
    uint64_t pc = scene.module.start + scene.setup.pc;
    check_address(&s, pc);
    fuzz_scene_walk(&scene, pc);
    bks_symbolizer_destroy(s.symbolizer);
    fuzz_scene_deinit(&scene);
}

/* The seeds are this process's own registry, moved to the scene's addresses. */

static uint64_t append(bks_writer *parts, unsigned part, const void *data, size_t size) {
    uint64_t address = (uint64_t)(part + 1) * FUZZ_SPACING + parts[part].size;
    bks_write_bytes(&parts[part], data, size);
    return address;
}

/* NOLINTNEXTLINE(misc-no-recursion): the tree is at most 16 deep */
static uint64_t copy_link(bks_writer *parts, uint64_t link) {
    if (link & BKS_REGISTRY_LEAF) {
        const bks_registry_region *region = bks_pointer(link - BKS_REGISTRY_LEAF);
        return append(parts, RECORDS, region, region->record_size) + BKS_REGISTRY_LEAF;
    }
    if (!link)
        return 0;
    bks_registry_node node = *(const bks_registry_node *)bks_pointer(link);
    for (size_t i = 0; i < BKS_REGISTRY_FANOUT; i++)
        node.children[i] = copy_link(parts, node.children[i]);
    return append(parts, TREE, &node, sizeof node);
}

static void add_snapshot(uint16_t pc) {
    bks_writer parts[FUZZ_PART_COUNT] = {0};
    bks_registry_anchor anchor = {BKS_REGISTRY_ANCHOR_MAGIC, BKS_REGISTRY_MAJOR, 0, 0};
    (void)append(parts, TREE, &anchor, sizeof anchor);
    bks_registry_header header = *bks_registry_ours();
    header.root = copy_link(parts, header.root);
    anchor.first = append(parts, TREE, &header, sizeof header);
    bks_writer_patch(&parts[TREE], 0, &anchor, sizeof anchor);
    static const uint8_t code[CODE_SIZE];
    fuzz_add_scene_seed((fuzz_setup){.variant = 5, .pc = pc},
                        (bks_span[FUZZ_PART_COUNT]){{code, sizeof code},
                                                    bks_writer_span(&parts[TREE]),
                                                    bks_writer_span(&parts[RECORDS])});
    bks_writer_deinit(&parts[TREE]);
    bks_writer_deinit(&parts[RECORDS]);
}

static void add_region(bks_jit *jit, uint16_t offset, bks_description description) {
    bks_region region;
    description.size = sizeof description;
    FUZZ_CHECK(bks_jit_adopt(jit, bks_pointer(FUZZ_SPACING + offset), CODE_SIZE, &region, NULL) ==
               BKS_OK);
    FUZZ_CHECK(bks_jit_commit(jit, &region, &description, 1, NULL) == BKS_OK);
    add_snapshot(offset + 5);
}

void fuzz_make_seeds(void) {
    bks_jit *jit;
    bks_frame *frame;
    const bks_frame_step step = {4, BKS_FRAME_ALLOCATE, 0, 16};
    const bks_frame_options shape = {.size = sizeof shape, .steps = &step, .step_count = 1};
    FUZZ_CHECK(bks_jit_create(NULL, &jit, NULL) == BKS_OK);
    FUZZ_CHECK(bks_frame_create(&shape, &frame, NULL) == BKS_OK);
    bks_writer sites = {0};
    build_table(&sites, FUZZ_SPACING, &(built_record){.id = 1, .offset = 4}, 1);
    add_region(jit, 0,
               (bks_description){
                   .frame = frame,
                   .functions = (bks_function[]){{"f", 0, 8, NULL}, {"g", 8, 8, NULL}},
                   .function_count = 2,
                   .lines = (bks_line[]){{0, "a.js", 1, 0}, {4, "b.js", 2, 2}},
                   .line_count = 2,
                   .inlines = (bks_inline[]){{"outer", "a.js", 3, 0}, {"inner", "b.js", 4, 1}},
                   .inline_count = 2,
                   .stack_map = {sites.data, sites.size, 0}});
    add_region(jit, 0x10, (bks_description){.name = "chain", .flags = BKS_REGION_FRAME_POINTERS});
    /* One entry, and unwind info that allocates 32 bytes. */
    static const uint32_t pdata[] = {0x300, 0x310, 0x400}, xdata[] = {0x00010401, 0x3204};
    add_region(jit, 0x300,
               (bks_description){.name = "win64",
                                 .pdata = {pdata, sizeof pdata, FUZZ_SPACING},
                                 .xdata = {xdata, sizeof xdata, FUZZ_SPACING + 0x400}});
    bks_writer_deinit(&sites);
    bks_frame_destroy(frame);
    bks_jit_destroy(jit);
}
