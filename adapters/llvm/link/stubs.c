/* The code that LLVM writes without an object: stubs, trampolines and the lazy resolver. */
#include <backstair/frame.h>

#include "format/dwarf/constants.h"
#include "format/dwarf/emit.h"
#include "link.h"

bks_status bks_llvm_commit_stubs(bks_jit *jit, const bks_region *region, bks_error *error) {
    bks_frame *leaf;
    BKS_TRY(bks_frame_create(NULL, &leaf, error));
    const bks_description stubs = {.size = sizeof stubs, .name = BKS_LLVM_STUBS, .frame = leaf};
    bks_status status = bks_jit_commit(jit, region, &stubs, 1, error);
    bks_frame_destroy(leaf);
    return status;
}

bks_status bks_llvm_adopt_stubs(bks_jit *jit, void *code, size_t size, bks_region *region,
                                bks_error *error) {
    BKS_TRY(bks_jit_adopt(jit, code, size, region, error));
    bks_status status = bks_llvm_commit_stubs(jit, region, error);
    if (status != BKS_OK)
        (void)bks_jit_retire(jit, region, 1, NULL);
    return status;
}

/* The resolver of the System V ABI for x86-64. A trampoline calls it, and it replaces that call's
 * return address with the compiled function's entry. No frame returns there, so the table takes the
 * word for the resolver's own, and leads straight to the function's caller:
 *
 *     CFA -  8   the caller's return address
 *     CFA - 16   the trampoline's, and then the function's entry
 *     CFA - 24   rbp, which points here, and then the other registers */
enum { WORD = 8, RBP_SLOT = 3, OPENING_SIZE = 4 };

static const uint8_t opening[OPENING_SIZE] = {0x55, 0x48, 0x89, 0xe5}; /* push; mov %rsp, %rbp */
static const uint8_t closing[] = {0x5d, 0xc3};                         /* pop %rbp; ret */

static void write_save(bks_writer *out, unsigned number, unsigned slot) {
    bks_write_u8(out, (uint8_t)(DW_CFA_offset | number));
    bks_write_uleb(out, slot);
}

/* A collector must change the copies that the resolver will reload. Returns the bytes passed. */
static size_t write_pushes(const uint8_t *code, size_t size, bks_writer *out) {
    enum { REX_B = 0x41, PUSH = 0x50, LOW_REGISTERS = 8 };
    static const uint8_t numbers[LOW_REGISTERS] = {BKS_RAX,     BKS_RCX, BKS_RDX, BKS_RBX,
                                                   BKS_X86_RSP, BKS_RBP, BKS_RSI, BKS_RDI};
    size_t at = 0;
    for (unsigned slot = RBP_SLOT + 1; at + 1 < size; slot++) {
        bool is_high = code[at] == REX_B;
        unsigned low = code[at + is_high] - (unsigned)PUSH;
        if (low >= LOW_REGISTERS)
            break;
        at += 1U + is_high;
        bks_write_u8(out, (uint8_t)(DW_CFA_advance_loc | (1U + is_high)));
        write_save(out, is_high ? BKS_R8 + low : numbers[low], slot);
    }
    return at;
}

static void write_table(const bks_block *code, bks_writer *out) {
    static const uint8_t at_entry[] = {DW_CFA_def_cfa, BKS_X86_RSP, 2 * WORD,
                                       DW_CFA_offset | BKS_X86_RIP, 1};
    static const uint8_t frame[] = {
        DW_CFA_remember_state,  DW_CFA_advance_loc | 1,  DW_CFA_def_cfa_offset,
        RBP_SLOT * WORD,        DW_CFA_offset | BKS_RBP, RBP_SLOT,
        DW_CFA_advance_loc | 3, DW_CFA_def_cfa_register, BKS_RBP};
    const bks_fde fde = {.cie = {.code_alignment = 1,
                                 .data_alignment = -WORD,
                                 .return_column = BKS_X86_RIP,
                                 .program = {at_entry, sizeof at_entry},
                                 .lsda_encoding = DW_EH_PE_omit,
                                 .personality_encoding = DW_EH_PE_omit},
                         .start = bks_address(code->address),
                         .end = bks_address(code->address) + code->size};
    bks_eh_writer writer = {.out = out};
    bks_eh_begin_fde(&writer, &fde);
    bks_write_bytes(out, frame, sizeof frame);
    size_t rest = code->size - OPENING_SIZE;
    rest -= write_pushes((const uint8_t *)code->write + OPENING_SIZE, rest, out);
    bks_write_u8(out, DW_CFA_advance_loc2);
    bks_write_u16(out, (uint16_t)(rest - 1));
    bks_write_u8(out, DW_CFA_restore_state);
    bks_eh_end_fde(&writer);
    bks_eh_finish(&writer);
}

bks_status bks_llvm_commit_resolver(bks_jit *jit, const bks_region *region, bks_error *error) {
    const uint8_t *code = region->code.write;
    if (memcmp(code, opening, sizeof opening) != 0 ||
        memcmp(code + region->code.size - sizeof closing, closing, sizeof closing) != 0)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "this LLVM's lazy resolver has a new shape");
    bks_writer table = {0};
    write_table(&region->code, &table);
    const bks_description resolver = {
        .size = sizeof resolver, .name = "llvm.resolver", .eh_frame = {table.data, table.size, 0}};
    bks_status status =
        table.failed ? bks_fail_no_memory(error) : bks_jit_commit(jit, region, &resolver, 1, error);
    bks_writer_deinit(&table);
    return status;
}
