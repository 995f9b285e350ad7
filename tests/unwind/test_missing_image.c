/* A made-up process whose one image has no file. Its tables are in memory, and cover no code. */
#include <backstair/mappings.h>
#include <backstair/unwind.h>
#include <elf.h>

#include "arch/cpu.h"
#include "format/dwarf/header.h"
#include "support/unit.h"

enum { IMAGE = 0x400000, STACK = 0x800000, FRAMES = 256 };

typedef struct process {
    struct image {
        Elf64_Ehdr header;
        Elf64_Phdr segments[2];
        bks_eh_header index;
        uint8_t code[4096];
    } image;
    uint64_t stack[2 * FRAMES];
    uint64_t lowest_frame; /* of the reader's own stack, in any read */
} process;

static bks_status read_process(void *context, uint64_t address, void *buffer, size_t size) {
    process *p = context;
    const bks_span image = {(const uint8_t *)&p->image, sizeof p->image};
    const bks_span stack = {(const uint8_t *)p->stack, sizeof p->stack};
    p->lowest_frame = bks_min(p->lowest_frame, bks_address(__builtin_frame_address(0)));
    bool is_read = bks_span_copy(image, address - IMAGE, buffer, size) ||
                   bks_span_copy(stack, address - STACK, buffer, size);
    return is_read ? BKS_OK : BKS_ERROR_UNMAPPED;
}

static void make_image(struct image *image) {
    image->header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = EM_X86_64,
        .e_phoff = offsetof(struct image, segments),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = BKS_COUNT(image->segments)};
    image->segments[0] =
        (Elf64_Phdr){.p_type = PT_LOAD, .p_flags = PF_R | PF_X, .p_memsz = sizeof *image};
    image->segments[1] = (Elf64_Phdr){.p_type = PT_GNU_EH_FRAME,
                                      .p_vaddr = offsetof(struct image, index),
                                      .p_memsz = sizeof image->index};
    image->index = bks_eh_header_of(sizeof image->index, 0);
}

static bks_target *open_process(process *p) {
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = BKS_ARCH_X86_64,
                                     .read = read_process,
                                     .files =
                                         &(bks_open_options){.size = sizeof(bks_open_options)}};
    const bks_mapping mapping = {.start = IMAGE,
                                 .end = IMAGE + sizeof p->image,
                                 .path = "/nowhere/libmissing.so",
                                 .flags = BKS_MAPPING_CODE | BKS_MAPPING_IMAGE};
    const bks_process_map map = {.size = sizeof map,
                                 .flags = BKS_MAP_CROSS_MISSING,
                                 .mappings = &mapping,
                                 .mapping_count = 1};
    bks_target *target;
    assert_ok(bks_target_create(&accessors, p, &target, NULL));
    assert_ok(bks_target_set_mappings(target, &map, NULL));
    return target;
}

/* Each return address could begin a search of its own, within the trial of the one before. */
TEST(a_deep_recursion_there_takes_little_of_our_stack) {
    enum { CALL_AT = 64, MOST_STACK = 128 << 10 };
    static const uint8_t call[] = {0xff, 0xd0}; /* call *%rax */
    static process p = {.lowest_frame = UINT64_MAX};
    const uint64_t pc = IMAGE + offsetof(struct image, code) + CALL_AT + sizeof call;
    make_image(&p.image);
    memcpy(p.image.code + CALL_AT, call, sizeof call);
    for (size_t i = 0; i < FRAMES; i++)
        p.stack[2 * i + 1] = pc;

    bks_target *target = open_process(&p);
    const bks_registers registers = {BKS_BIT(BKS_X86_RIP) | BKS_BIT(BKS_X86_RSP),
                                     {[BKS_X86_RIP] = pc, [BKS_X86_RSP] = STACK}};
    bks_cursor cursor;
    assert_ok(
        bks_cursor_init(&cursor, target, &registers, BKS_WALK_GUESS | BKS_WALK_RETURN_ADDRESS));
    bks_status status = bks_cursor_step(&cursor);
    assert_in_range(bks_address(__builtin_frame_address(0)) - p.lowest_frame, 1, MOST_STACK);
    assert_status(status, BKS_ERROR_MISSING_FILE);
    bks_target_destroy(target);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deep_recursion_there_takes_little_of_our_stack)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
