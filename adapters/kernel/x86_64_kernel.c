/* An x86-64 kernel: its page tables, its ORC layout and its saved registers. */
#include <stdio.h>

#include "vmcoreinfo.h"
#include "x86_64_frames.h"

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

static bool read_paging(const char *info, memory *space) {
    uint64_t top = vmcoreinfo_hex(info, "SYMBOL(init_top_pgt)");
    if (!top)
        top = vmcoreinfo_hex(info, "SYMBOL(init_level4_pgt)");
    space->image.offset = START_KERNEL_MAP - vmcoreinfo_number(info, "NUMBER(phys_base)");
    space->paging =
        (paging){.root = top - space->image.offset,
                 .page_bits = 12,
                 .address_bits = vmcoreinfo_number(info, "NUMBER(pgtable_l5_enabled)") ? 57 : 48,
                 .address_mask = (BIT(52) - PAGE) & ~vmcoreinfo_number(info, "NUMBER(sme_mask)"),
                 .decode = decode_entry};
    return top != 0;
}

/* Where the PCI hole began matters at this stage only if KASLR put the image above it. */
static bool guess_ram(uint64_t attempt, uint64_t physical, uint64_t size, ram_layout *ram) {
    *ram = (ram_layout){0, attempt * MEBIBYTE};
    return !attempt || (physical >= FOUR_GIB && ram->low_size < smaller(size, FOUR_GIB));
}

/* A file that is shorter than the span of RAM has left out the hole, unless it was cut. */
static void find_pci_hole(kernel *self) {
    memory *space = &self->memory;
    uint64_t top = memory_peek(space, self->at.max_pfn, WORD) * PAGE;
    uint64_t size = self->dump->file.size;
    if (!self->dump->is_raw || space->ram.low_size)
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
        kernel_warn(self,
                    "the image has %" PRIu64 " MiB, but RAM ends at %" PRIu64 " MiB; was the file "
                    "cut short%s?",
                    size / MEBIBYTE, top / MEBIBYTE,
                    top > FOUR_GIB ? ", or does it need --low-ram" : "");
}

static bks_status layout_from_header(kernel *self, uint32_t *layout, bks_error *error) {
    enum { HASH_SIZE = 20 };
    static const char *const hashes[] = {[BKS_ORC_6_3] = "db84aed4103b31dd51e017f8f79783ca985c2c51",
                                         [BKS_ORC_6_4] = "fe5d32bf581bd63b2ca9a5c65ba5a625eab3fe24",
                                         [BKS_ORC_7] = "137c36ad7627c4dd55932176bb0ecdbd5041fc82"};
    uint8_t hash[HASH_SIZE];
    if (memory_read(&self->memory, self->at.__start_orc_header, hash, sizeof hash) != BKS_OK)
        return FAIL(error, BKS_ERROR_NOT_IN_DUMP, "the kernel's ORC header is not in the dump");
    char text[2 * HASH_SIZE + 1];
    for (size_t i = 0; i < HASH_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", hash[i]);
    for (*layout = 0; *layout < COUNT(hashes); ++*layout)
        if (hashes[*layout] && !strcmp(hashes[*layout], text))
            return BKS_OK;
    return FAIL(error, BKS_ERROR_UNSUPPORTED,
                "Linux %s has an unknown ORC layout, with the header hash %s", self->release, text);
}

/* Distributions backport layouts, so the release number is the last resort. */
static bks_status choose_orc_layout(kernel *self, uint32_t *layout, bks_error *error) {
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
        return FAIL(error, BKS_ERROR_UNSUPPORTED,
                    "Linux %s has an unknown ORC layout, with no header", self->release);
    *layout = major < 6 || minor < 3 ? BKS_ORC_4_14 : minor == 3 ? BKS_ORC_6_3 : BKS_ORC_6_4;
    return BKS_OK;
}

static bks_status prepare(kernel *self, bks_error *error) {
    const landmarks *at = &self->at;
    find_pci_hole(self);
    uint64_t direct = memory_peek(&self->memory, at->page_offset_base, WORD);
    uint64_t size = memory_peek(&self->memory, at->max_pfn, WORD) * PAGE;
    if (direct)
        self->memory.direct = (linear_map){direct, direct + size, direct};

    bks_module *image = &self->image.module;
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

static bks_status read_context(kernel *self, const task *which, bks_registers *registers) {
    /* How struct inactive_task_frame ends. Some releases have the flags before these. */
    static const uint8_t order[] = {R15, R14, R13, R12, RBX, RBP, RIP};
    uint64_t words[COUNT(order)];
    uint64_t size = self->fields.switch_frame.size ? self->fields.switch_frame.size : sizeof words;
    uint64_t sp;
    TRY(read_word(self, which->address + self->fields.task_context.offset, &sp));
    TRY(memory_read(&self->memory, sp + size - sizeof words, words, sizeof words));
    for (size_t i = 0; i < COUNT(order); i++) {
        registers->value[order[i]] = words[i];
        registers->known |= BIT(order[i]);
    }
    registers->value[RSP] = sp + size;
    registers->known |= BIT(RSP);
    return BKS_OK;
}

static bool is_user_mode(uint64_t cs) { return (cs & 3) == 3; }

/* The address of the return address, which a `ret` that has just run has popped. */
static uint64_t hook_key(kernel *self, const bks_return *frame) {
    (void)self;
    return frame->sp - WORD;
}

static const uint8_t pt_regs[] = {R15, R14,         R13, R12,         RBP,         RBX, R11,
                                  R10, R9,          R8,  RAX,         RCX,         RDX, RSI,
                                  RDI, NO_REGISTER, RIP, NO_REGISTER, NO_REGISTER, RSP};

const kernel_arch x86_64_kernel = {.id = BKS_ARCH_X86_64,
                                   .telltale = "NUMBER(phys_base)",
                                   .pc = RIP,
                                   .sp = RSP,
                                   .may_have_tables = true,
                                   .pt_regs = pt_regs,
                                   .pt_regs_count = COUNT(pt_regs),
                                   .read_paging = read_paging,
                                   .guess_ram = guess_ram,
                                   .prepare = prepare,
                                   .read_context = read_context,
                                   .is_user_mode = is_user_mode,
                                   .hook_key = hook_key,
                                   .describe_frame = x86_64_describe_frame};
