/* An x86-64 kernel: its page tables, its ORC layout and its saved registers. */
#include <stdio.h>

#include "base/advice.h"
#include "cpu/arch.h"
#include "dump/vmcoreinfo.h"

enum { MEBIBYTE = 1 << 20 };

#define START_KERNEL_MAP UINT64_C(0xffffffff80000000)

static entry_kind decode_entry(const paging *format, uint64_t entry, unsigned level,
                               uint64_t *physical) {
    enum { PRESENT = 1, LARGE = 0x80, LARGEST_LEVEL = 2 };
    *physical = entry & format->address_mask;
    if (!(entry & PRESENT))
        return ENTRY_ABSENT;
    return !level || (level <= LARGEST_LEVEL && (entry & LARGE)) ? ENTRY_PAGE : ENTRY_TABLE;
}

static bool read_paging(const char *info, virtual_memory *space) {
    uint64_t top = vmcoreinfo_hex(info, "SYMBOL(init_top_pgt)");
    if (!top)
        top = vmcoreinfo_hex(info, "SYMBOL(init_level4_pgt)");
    space->image.offset = START_KERNEL_MAP - vmcoreinfo_number(info, "NUMBER(phys_base)");
    space->paging = (paging){
        .root = top - space->image.offset,
        .page_bits = 12,
        .user_end = BKS_BIT(56),
        .address_bits = vmcoreinfo_number(info, "NUMBER(pgtable_l5_enabled)") ? 57 : 48,
        .address_mask = (BKS_BIT(52) - PAGE) & ~vmcoreinfo_number(info, "NUMBER(sme_mask)"),
        .decode = decode_entry};
    return top != 0;
}

/* Where the PCI hole began matters at this stage only if KASLR put the image above it. */
static bool guess_ram(uint64_t attempt, uint64_t physical, uint64_t size, ram_layout *ram) {
    *ram = (ram_layout){0, attempt * MEBIBYTE};
    return !attempt || (physical >= FOUR_GIB && ram->low_size < bks_min(size, FOUR_GIB));
}

/* A file that is shorter than the span of RAM has left out the hole, unless it was cut. */
static void find_pci_hole(symbols *self) {
    virtual_memory *space = self->memory;
    uint64_t top = memory_peek(space, self->at.max_pfn, WORD) * PAGE;
    uint64_t size = space->dump->raw_size;
    if (!space->dump->is_raw || space->ram.low_size)
        return;
    if (top > FOUR_GIB && within(size, top - FOUR_GIB + 1, top) && size % MEBIBYTE == 0) {
        space->ram.low_size = size - (top - FOUR_GIB);
        memory_forget(space);
        uint64_t head = self->at.init_task + self->fields.task_tasks.offset;
        if (memory_peek(space, memory_peek(space, head, WORD) + WORD, WORD) == head)
            return;
        space->ram.low_size = 0;
        memory_forget(space);
    }
    if (size < top)
        bks_warn(self->warnings,
                 "the image has %" PRIu64 " MiB, but RAM ends at %" PRIu64 " MiB; was the file "
                 "cut short?%s",
                 size / MEBIBYTE, top / MEBIBYTE,
                 top > FOUR_GIB ? " If not, " BKS_GIVE_LOW_RAM : "");
}

static bks_status layout_from_header(symbols *self, uint32_t *layout, bks_error *error) {
    enum { HASH_SIZE = 20 };
    static const char *const hashes[] = {[BKS_ORC_6_3] = "db84aed4103b31dd51e017f8f79783ca985c2c51",
                                         [BKS_ORC_6_4] = "fe5d32bf581bd63b2ca9a5c65ba5a625eab3fe24",
                                         [BKS_ORC_7] = "137c36ad7627c4dd55932176bb0ecdbd5041fc82"};
    uint8_t hash[HASH_SIZE];
    if (memory_read(self->memory, self->at.__start_orc_header, hash, sizeof hash) != BKS_OK)
        return bks_fail(error, BKS_ERROR_NOT_IN_DUMP, "the kernel's ORC header is not in the dump");
    char text[2 * HASH_SIZE + 1];
    for (size_t i = 0; i < HASH_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", hash[i]);
    for (*layout = 0; *layout < BKS_COUNT(hashes); ++*layout)
        if (hashes[*layout] && !strcmp(hashes[*layout], text))
            return BKS_OK;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                    "Linux %s has an unknown ORC layout, with the header hash %s", self->release,
                    text);
}

/* Distributions backport layouts, so the release number is the last resort. */
static bks_status choose_orc_layout(symbols *self, uint32_t *layout, bks_error *error) {
    const fields *has = &self->fields;
    if (self->at.__start_orc_header)
        return layout_from_header(self, layout, error);
    if (has->orc_type.size) {
        *layout = !has->orc_signal.size ? BKS_ORC_4_14
                  : has->orc_end.size   ? BKS_ORC_6_3
                                        : BKS_ORC_6_4;
        return BKS_OK;
    }
    char *rest;
    unsigned long major = strtoul(self->release, &rest, 10);
    unsigned long minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    if (major > 6)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "Linux %s has an unknown ORC layout, with no header", self->release);
    if (major < 6 || minor < 3)
        *layout = BKS_ORC_4_14;
    else
        *layout = minor == 3 ? BKS_ORC_6_3 : BKS_ORC_6_4;
    return BKS_OK;
}

static bks_status prepare(symbols *self, bks_module *image, bks_error *error) {
    const landmarks *at = &self->at;
    find_pci_hole(self);
    uint64_t direct = memory_peek(self->memory, at->page_offset_base, WORD);
    uint64_t size = memory_peek(self->memory, at->max_pfn, WORD) * PAGE;
    if (direct)
        self->memory->direct = (linear_map){direct, direct + size, direct};

    if (at->__start_orc_unwind >= at->__stop_orc_unwind) {
        image->flags = BKS_MODULE_FRAME_POINTERS;
        return BKS_OK;
    }
    image->sections[BKS_SECTION_ORC] =
        (bks_section){at->__start_orc_unwind, at->__stop_orc_unwind - at->__start_orc_unwind, NULL};
    image->sections[BKS_SECTION_ORC_IP] = (bks_section){
        at->__start_orc_unwind_ip, at->__stop_orc_unwind_ip - at->__start_orc_unwind_ip, NULL};
    return choose_orc_layout(self, &image->table_version, error);
}

static bks_status read_context(const symbols *self, uint64_t context, bks_registers *registers) {
    /* How struct inactive_task_frame ends. Some releases have the flags before these. */
    static const uint8_t order[] = {BKS_X86_R15, BKS_X86_R14, BKS_X86_R13, BKS_X86_R12,
                                    BKS_X86_RBX, BKS_X86_RBP, BKS_X86_RIP};
    uint64_t words[BKS_COUNT(order)];
    uint64_t size = self->fields.switch_frame.size ? self->fields.switch_frame.size : sizeof words;
    uint64_t sp;
    BKS_TRY(read_word(self->memory, context, &sp));
    BKS_TRY(memory_read(self->memory, sp + size - sizeof words, words, sizeof words));
    registers_from_words((register_order){order, sizeof order}, words, registers);
    registers->value[BKS_X86_RSP] = sp + size;
    registers->known |= BKS_BIT(BKS_X86_RSP);
    return BKS_OK;
}

static bool is_user_mode(virtual_memory *space, uint64_t pc_slot) {
    uint64_t cs = memory_peek(space, pc_slot + WORD, WORD);
    return (cs & 3) == 3;
}

/* On the way from user mode, error_entry pushes a struct pt_regs beneath its return address and
 * jumps to sync_regs. Its caller's ORC knows nothing of those pushes, and takes the saved r14 for
 * the PC. No true PC lies there, since the struct ends the entry stack's page. */
static void correct_interrupted(virtual_memory *space, bks_return *frame) {
    enum { R14_TO_END = 20 * WORD, R14_TO_PC = 15 * WORD, PC_TO_SP = 3 * WORD, USER_CS = 0x33 };
    uint64_t slot = frame->slot + R14_TO_PC;
    if ((frame->slot + R14_TO_END) % PAGE || memory_peek(space, slot + WORD, WORD) != USER_CS)
        return;
    frame->slot = slot;
    frame->pc = memory_peek(space, slot, WORD);
    frame->sp = memory_peek(space, slot + PC_TO_SP, WORD);
}

/* The address of the return address, which a `ret` that has just run has popped. */
static uint64_t hook_key(virtual_memory *space, const bks_return *frame) {
    (void)space;
    return frame->sp - WORD;
}

static const uint8_t pt_regs[] = {BKS_X86_R15, BKS_X86_R14, BKS_X86_R13, BKS_X86_R12, BKS_X86_RBP,
                                  BKS_X86_RBX, BKS_X86_R11, BKS_X86_R10, BKS_X86_R9,  BKS_X86_R8,
                                  BKS_X86_RAX, BKS_X86_RCX, BKS_X86_RDX, BKS_X86_RSI, BKS_X86_RDI,
                                  BKS_NO_SLOT, BKS_X86_RIP, BKS_NO_SLOT, BKS_NO_SLOT, BKS_X86_RSP};

const kernel_arch x86_64_kernel = {
    .uts_name = "x86_64",
    .telltales = {"NUMBER(phys_base)"},
    .may_have_tables = true,
    .memory = {read_paging, guess_ram},
    .tasks = {&bks_cpu_x86_64, {pt_regs, sizeof pt_regs}, read_context, NULL},
    .prepare = prepare,
    .is_user_mode = is_user_mode,
    .hook_key = hook_key,
    .describe_frame = x86_64_describe_frame,
    .correct_interrupted = correct_interrupted,
    /* The names from Linux 5.8 on, then with FRED, and then the earlier ones. */
    .handlers = {.interrupt = "asm_sysvec_* asm_*_interrupt asm_exc_xen_hypervisor_callback "
                              "fred_extint *sysvec_* "
                              "*_interrupt ret_from_intr retint_kernel *_callback_vector",
                 .exception = "asm_exc_* fred_hwexc exc_* "
                              "page_fault async_page_fault general_protection invalid_op "
                              "double_fault divide_error stack_segment int3 debug machine_check",
                 .nmi = "asm_exc_nmi end_repeat_nmi exc_nmi fred_exc_nmi nmi do_nmi"},
    .flags_name = "rflags",
    .flags_distance = 2 * WORD,
    .logged_sp = "RSP: 0018:"};
