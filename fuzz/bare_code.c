/* Machine code that has no table: stubs, frame-pointer edges, and x86-64 followed to its return.
 * Covers: src/arch/x86_64_decode.c src/arch/x86_64_epilogue.c src/unwind/fallback.c */
#include "arch/stubs.h"
#include "arch/x86_64_decode.h"
#include "arch/x86_64_epilogue.h"
#include "support/scene.h"

static void check_instruction(bks_span code) {
    bks_x86_instruction whole, exact;
    if (!bks_x86_decode(code, &whole))
        return;
    FUZZ_CHECK(whole.length && whole.length <= bks_min(code.size, BKS_X86_LONGEST_INSTRUCTION));
    FUZZ_CHECK(whole.reg < BKS_X86_NO_BASE && whole.base <= BKS_X86_NO_BASE);
    FUZZ_CHECK(bks_x86_decode(fuzz_copy((bks_span){code.data, whole.length}), &exact));
    FUZZ_CHECK(exact.length == whole.length && exact.opcode == whole.opcode);
    FUZZ_CHECK(!bks_x86_decode((bks_span){code.data, whole.length - 1}, &exact));
}

static void check_epilogue(const fuzz_scene *scene, uint64_t pc) {
    uint64_t sp = fuzz_scene_address(scene, FUZZ_STACK);
    const bks_code_place place = {pc, sp, scene->setup.variant ? sp + scene->setup.variant : 0,
                                  scene->setup.flags & FUZZ_RETURN_ADDRESS};
    bks_frame_layout layout = {0};
    if (!bks_x86_follow_to_return(&scene->memory, &place, &layout))
        return;
    FUZZ_CHECK(layout.base == BKS_X86_RSP && layout.sp_offset >= (int32_t)sizeof(uint64_t));
    FUZZ_CHECK((layout.saved & BKS_BIT(BKS_X86_RIP)) && !(layout.saved & layout.kept));
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, NULL);
    bks_span code = scene.parts[FUZZ_CODE];
    size_t offset = scene.setup.pc % (code.size + 1);
    check_instruction((bks_span){code.data + offset, code.size - offset});
    check_epilogue(&scene, scene.module.start + offset);
    bks_cursor cursor;
    fuzz_scene_cursor(&scene, scene.module.start + offset, &cursor);
    (void)fuzz_walk(&cursor);
    fuzz_scene_deinit(&scene);
}

static void add_stub_seeds(const bks_cpu *cpu, const bks_stub *stubs, size_t count) {
    for (const bks_stub *stub = stubs; stub < stubs + count; stub++) {
        uint8_t code[64] = {0};
        enum { START = 16 };
        for (size_t i = 0; stub->pattern[2 * i]; i++)
            code[START + i] = (uint8_t)strtoul(
                (char[]){stub->pattern[2 * i], stub->pattern[2 * i + 1], 0}, NULL, 16);
        uint8_t flags = FUZZ_GUESS | (cpu->arch == BKS_ARCH_AARCH64 ? FUZZ_AARCH64 : 0);
        fuzz_add_scene_seed(
            (fuzz_setup){.flags = flags, .pc = (uint16_t)(START + bks_lowest_bit(stub->stops))},
            (bks_span[FUZZ_PART_COUNT]){{code, sizeof code}});
    }
}

void fuzz_make_seeds(void) {
    const bks_cpu *cpus[] = {&bks_cpu_x86_64, &bks_cpu_aarch64};
    for (size_t i = 0; i < BKS_COUNT(cpus); i++)
        add_stub_seeds(cpus[i], cpus[i]->known_code->stubs, cpus[i]->known_code->stub_count);
    /* Each within the usual prologue, which a return follows. */
    add_stub_seeds(cpus[0], &(bks_stub){.pattern = "554889e5c3", .stops = 1 << 1}, 1);
    add_stub_seeds(cpus[1], &(bks_stub){.pattern = "fd7bbfa9fd030091c0035fd6", .stops = 1 << 4}, 1);
}
