/* `epilogue_judge FILE STRIDE` holds the frames that following the code finds against the file's
 * own .eh_frame, at every STRIDE-th instruction and return address of an x86-64 ELF file. It prints
 * the counts, and on stderr each place that was wrong. */
#include <stdlib.h>

#include "arch/x86_64_decode.h"
#include "arch/x86_64_epilogue.h"
#include "format/dwarf/cfi.h"
#include "image/elf/elf.h"
#include "os/file.h"

typedef struct tally {
    unsigned long right, unknown, wrong, wrong_registers, functions, out_of_step;
} tally;

static bks_section text;

static bks_status read_text(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context;
    return bks_section_read(&text, NULL, address - text.address, buffer, length);
}

static bks_section section_named(const bks_elf *elf, const char *name) {
    bks_elf_section section;
    bks_span bytes;
    if (!bks_elf_find_section(elf, name, &section) || !bks_elf_section_bytes(elf, &section, &bytes))
        exit(1);
    return (bks_section){section.address, bytes.size, bytes.data};
}

/* Tables go on calling a register saved after it has been popped, when both places hold it. */
static bool registers_agree(const bks_row *row, const bks_frame_layout *layout) {
    for (uint64_t left = bks_cpu_x86_64.preserved; left; left &= left - 1) {
        unsigned n = bks_lowest_bit(left);
        bool is_saved = bks_row_has(row, n) && row->rules[n].kind == BKS_RULE_AT_CFA;
        int32_t offset = is_saved ? row->cfa.offset + row->rules[n].offset : -1;
        if (layout->saved & BKS_BIT(n) ? is_saved && layout->offsets[n] != offset
                                       : offset >= 0 && (layout->kept & BKS_BIT(n)))
            return false;
    }
    return true;
}

static void judge(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc, bool is_return, tally *t) {
    enum { CFA = 1 << 30 };
    bks_row row;
    bks_fault fault;
    if (bks_cfi_row(cfi, fde, pc - is_return, &row, &fault) != BKS_OK || row.flags ||
        row.cfa.kind != BKS_RULE_REGISTER || row.cfa.source != BKS_X86_RSP)
        return;
    bks_code_place place = {pc, CFA - (uint64_t)row.cfa.offset, 0, is_return};
    bks_frame_layout layout = {0};
    if (!bks_x86_follow_to_return(&(bks_memory){.read = read_text}, &place, &layout)) {
        t->unknown++;
    } else if (layout.sp_offset != row.cfa.offset) {
        t->wrong++;
        fprintf(stderr, "%" PRIx64 " %d: %d for %d\n", pc, is_return, layout.sp_offset,
                row.cfa.offset);
    } else {
        t->right++;
        t->wrong_registers += !registers_agree(&row, &layout);
    }
}

static void judge_function(const bks_cfi *cfi, const bks_fde *fde, unsigned long stride, tally *t) {
    enum { CALL = 0xe8, NOP = 0x90, LONG_NOP = BKS_X86_MAP_0F | 0x1f };
    static unsigned long seen;
    uint64_t pc = fde->start;
    bks_span code;
    bks_x86_instruction instruction;
    while (pc < fde->end &&
           bks_section_view(&text, NULL, pc - text.address, fde->end - pc, &code) == BKS_OK &&
           bks_x86_decode(code, &instruction)) {
        /* Padding never runs. */
        if (instruction.opcode != NOP && instruction.opcode != LONG_NOP && seen++ % stride == 0) {
            bool is_call = instruction.opcode == CALL;
            judge(cfi, fde, is_call ? pc + instruction.length : pc, is_call, t);
        }
        pc += instruction.length;
    }
    t->functions++;
    t->out_of_step += pc != fde->end;
}

int main(int count, char **arguments) {
    bks_span file;
    bks_elf elf;
    if (count != 3 || bks_os_map_file(arguments[1], &file, NULL) || bks_elf_parse(file, &elf, NULL))
        return 1;
    text = section_named(&elf, ".text");
    bks_cfi cfi = {.cpu = &bks_cpu_x86_64, .section = section_named(&elf, ".eh_frame")};
    tally t = {0};
    bks_fde fde;
    bks_fault fault;
    for (uint64_t offset = 0; bks_cfi_next_fde(&cfi, &offset, &fde, &fault) == BKS_OK;)
        if (fde.start - text.address < text.size && fde.end - text.address <= text.size)
            judge_function(&cfi, &fde, strtoul(arguments[2], NULL, 10), &t);
    printf("{\"right\": %lu, \"unknown\": %lu, \"wrong\": %lu, \"wrong_registers\": %lu, "
           "\"functions\": %lu, \"out_of_step\": %lu}\n",
           t.right, t.unknown, t.wrong, t.wrong_registers, t.functions, t.out_of_step);
    return 0;
}
