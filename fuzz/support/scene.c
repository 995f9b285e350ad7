#include "support/scene.h"

#include "support/random.h"

enum { MAX_FRAMES = 12, WORD = 8 };

uint64_t fuzz_scene_address(const fuzz_scene *scene, unsigned part) {
    return scene->setup.shift + (uint64_t)(part + 1) * FUZZ_SPACING;
}

bks_section fuzz_scene_section(const fuzz_scene *scene, unsigned part) {
    return (bks_section){fuzz_scene_address(scene, part), scene->parts[part].size,
                         scene->parts[part].data};
}

static uint64_t made_up_word(const fuzz_scene *scene, uint64_t address) {
    uint64_t seed = address - scene->setup.shift + scene->setup.pc;
    uint64_t noise = random_next(&seed);
    if (noise % 4 == 0)
        return address + WORD * (noise >> 60);
    return scene->module.start + (noise >> 8) % (scene->parts[FUZZ_CODE].size + 1);
}

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    const fuzz_scene *scene = context;
    uint64_t part = (address - scene->module.start) / FUZZ_SPACING;
    uint64_t offset = (address - scene->module.start) % FUZZ_SPACING;
    if (part >= FUZZ_PART_COUNT)
        return BKS_ERROR_UNMAPPED;
    if (bks_span_copy(scene->parts[part], offset, buffer, length))
        return BKS_OK;
    if (part != FUZZ_STACK || length > WORD)
        return BKS_ERROR_NOT_IN_DUMP;
    uint64_t word = made_up_word(scene, address);
    memcpy(buffer, &word, length);
    return BKS_OK;
}

static bks_status write_memory(void *context, uint64_t address, const void *buffer, size_t length) {
    (void)context;
    fuzz_touch(buffer, length);
    return address ? BKS_OK : BKS_ERROR_UNMAPPED;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    const fuzz_scene *scene = context;
    if (pc < scene->module.start || pc >= scene->module.end)
        return BKS_ERROR_NOT_FOUND;
    *module = scene->module;
    return BKS_OK;
}

static bks_status module_at(void *context, size_t index, bks_module *module) {
    *module = ((const fuzz_scene *)context)->module;
    return index ? BKS_END : BKS_OK;
}

void fuzz_scene_init(fuzz_scene *scene, bks_span input, const bks_cpu *kind) {
    *scene = (fuzz_scene){.memory = {scene, read_memory, NULL}};
    fuzz_take(&input, &scene->setup, sizeof scene->setup);
    for (unsigned i = 0; i < FUZZ_PART_COUNT; i++) {
        scene->parts[i] = fuzz_next_part(&input);
        scene->parts[i].size = bks_min(scene->parts[i].size, FUZZ_SPACING - 1);
    }
    unsigned flags = scene->setup.flags;
    scene->cpu = kind ? kind : flags & FUZZ_AARCH64 ? &bks_cpu_aarch64 : &bks_cpu_x86_64;
    scene->module =
        (bks_module){.start = fuzz_scene_address(scene, FUZZ_CODE),
                     .end = fuzz_scene_address(scene, FUZZ_CODE + 1),
                     .base = scene->setup.shift,
                     .flags = (flags & FUZZ_FRAME_POINTERS ? BKS_MODULE_FRAME_POINTERS : 0U) |
                              (flags & FUZZ_JIT ? BKS_MODULE_JIT : 0U),
                     .file_status = flags & FUZZ_FILE_MISSING ? BKS_ERROR_MISSING_FILE : BKS_OK};
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = scene->cpu->arch,
                                     .windows = scene->cpu == &bks_cpu_win64,
                                     .read = read_memory,
                                     .write = write_memory,
                                     .find_module = find_module,
                                     .module_at = module_at};
    FUZZ_CHECK(bks_target_create(&accessors, scene, &scene->target, NULL) == BKS_OK);
}

void fuzz_scene_deinit(fuzz_scene *scene) { bks_target_destroy(scene->target); }

void fuzz_scene_cursor(const fuzz_scene *scene, uint64_t pc, bks_cursor *cursor) {
    bks_registers registers = {.known = UINT64_MAX};
    uint64_t sp = fuzz_scene_address(scene, FUZZ_STACK);
    for (size_t i = 0; i < BKS_COUNT(registers.value); i++)
        registers.value[i] = sp + WORD * (i + 1);
    if (scene->cpu->return_slot != scene->cpu->pc)
        registers.value[scene->cpu->return_slot] = scene->module.start + WORD;
    registers.value[scene->cpu->sp] = sp;
    registers.value[scene->cpu->pc] = pc;
    unsigned flags = scene->setup.flags;
    bks_cursor_init(cursor, scene->target, &registers,
                    (flags & FUZZ_GUESS ? BKS_WALK_GUESS : 0U) |
                        (flags & FUZZ_RETURN_ADDRESS ? BKS_WALK_RETURN_ADDRESS : 0U));
}

static void mix(uint64_t *hash, uint64_t value) {
    *hash ^= value;
    *hash = random_next(hash);
}

static void mix_frame(uint64_t *hash, const bks_cursor *cursor) {
    static const int numbers[] = {BKS_REGISTER_PC, BKS_REGISTER_SP, BKS_REGISTER_FP, 3, 19};
    for (size_t i = 0; i < BKS_COUNT(numbers); i++) {
        uint64_t value = 0;
        mix(hash, bks_cursor_get(cursor, numbers[i], &value));
        mix(hash, value);
    }
}

static bool have_same_registers(const bks_cursor *a, const bks_cursor *b) {
    enum { DWARF_NUMBERS = 96 };
    for (int number = 0; number < DWARF_NUMBERS; number++) {
        uint64_t values[2] = {0, 0};
        if (bks_cursor_get(a, number, &values[0]) != bks_cursor_get(b, number, &values[1]) ||
            values[0] != values[1])
            return false;
    }
    return true;
}

uint64_t fuzz_walk(bks_cursor *cursor) {
    uint64_t hash = 0;
    for (int depth = 0; depth < MAX_FRAMES; depth++) {
        const bks_cursor before = *cursor;
        uint64_t sp = bks_cursor_sp(&before);
        bks_status status = bks_cursor_step(cursor);
        const char *detail;
        bks_stop stop = bks_cursor_stop(cursor, &detail, NULL);
        FUZZ_CHECK((status == BKS_OK) == (stop == BKS_STOP_NONE));
        FUZZ_CHECK((status == BKS_END) == (stop == BKS_STOP_END_OF_STACK));
        if (status != BKS_OK) {
            FUZZ_CHECK(detail[0]);
            FUZZ_CHECK(bks_cursor_pc(cursor) == bks_cursor_pc(&before));
            FUZZ_CHECK(bks_cursor_sp(cursor) == sp);
            mix(&hash, stop);
            break;
        }
        /* A frame may have no size, but a walk must not stand still. */
        FUZZ_CHECK(
            bks_cursor_sp(cursor) != sp || bks_cursor_pc(cursor) != bks_cursor_pc(&before) ||
            !have_same_registers(cursor, &before) ||
            (!bks_cursor_at_return_address(&before) && bks_cursor_at_return_address(cursor)));
        FUZZ_CHECK(bks_cursor_guessed(cursor) || !bks_cursor_guessed(&before));
        mix_frame(&hash, cursor);
    }
    return hash;
}

void fuzz_scene_walk(fuzz_scene *scene, uint64_t pc) {
    bks_cursor cursor;
    fuzz_scene_cursor(scene, pc, &cursor);
    uint64_t with_data = fuzz_walk(&cursor);
    const bks_module kept = scene->module;
    for (unsigned kind = 0; kind < BKS_SECTION_CAPACITY; kind++)
        /* The first needs data. The second has two searches, which differ if it is unsorted. */
        if (kind != BKS_SECTION_DEBUG_FRAME && kind != BKS_SECTION_EH_FRAME_HDR)
            scene->module.sections[kind].data = NULL;
    fuzz_scene_cursor(scene, pc, &cursor);
    FUZZ_CHECK(fuzz_walk(&cursor) == with_data);
    scene->module = kept;
}

void fuzz_add_scene_seed(fuzz_setup setup, const bks_span parts[FUZZ_PART_COUNT]) {
    bks_writer seed = {0};
    bks_write_bytes(&seed, &setup, sizeof setup);
    for (unsigned i = 0; i < FUZZ_PART_COUNT; i++) {
        bks_write_bytes(&seed, parts[i].data, parts[i].size);
        bks_write_bytes(&seed, FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
    }
    fuzz_add_seed(bks_writer_span(&seed));
    bks_writer_deinit(&seed);
}

static bool is_expression(bks_rule rule) {
    return rule.kind == BKS_RULE_EXPRESSION || rule.kind == BKS_RULE_AT_EXPRESSION;
}

static void check_rule(const bks_row *row, bks_rule rule) {
    FUZZ_CHECK(rule.kind <= BKS_RULE_AT_EXPRESSION);
    if (rule.kind == BKS_RULE_REGISTER || rule.kind == BKS_RULE_AT_REGISTER)
        FUZZ_CHECK(rule.source < BKS_SLOT_COUNT);
    if (is_expression(rule))
        fuzz_touch(row->programs[rule.source] + rule.offset, rule.size);
}

void fuzz_check_row(const bks_row *row, uint64_t pc) {
    FUZZ_CHECK(pc - row->start < row->end - row->start);
    FUZZ_CHECK(row->return_slot < BKS_SLOT_COUNT && !(row->ruled >> BKS_SLOT_COUNT));
    FUZZ_CHECK(row->cfa.kind != BKS_RULE_UNDEFINED || (row->flags & BKS_ROW_OUTERMOST));
    check_rule(row, row->cfa);
    for (uint64_t left = row->ruled; left; left &= left - 1)
        check_rule(row, row->rules[bks_lowest_bit(left)]);
}

static bool rules_agree(const bks_row *a, bks_rule x, const bks_row *b, bks_rule y) {
    if (!is_expression(x) || x.kind != y.kind || x.size != y.size)
        return !memcmp(&x, &y, sizeof x);
    return !memcmp(a->programs[x.source] + x.offset, b->programs[y.source] + y.offset, x.size);
}

bool fuzz_rows_agree(const bks_row *a, const bks_row *b) {
    bool agree = a->ruled == b->ruled && a->flags == b->flags && a->return_slot == b->return_slot &&
                 a->cfa_addend == b->cfa_addend && rules_agree(a, a->cfa, b, b->cfa);
    for (uint64_t left = a->ruled; left && agree; left &= left - 1)
        agree = rules_agree(a, a->rules[bks_lowest_bit(left)], b, b->rules[bks_lowest_bit(left)]);
    return agree;
}
