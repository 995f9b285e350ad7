/* An ORC table is two parallel arrays: sorted, place-relative instruction addresses, and for each
 * an entry that holds until the next. */
#include "base/bisect.h"
#include "format/orc/orc.h"

enum { ADDRESS_SIZE = 4, ENTRY_SIZE = 6, WORD = 8 };

typedef enum frame_type {
    TYPE_UNDEFINED,
    TYPE_END_OF_STACK,
    TYPE_CALL,
    TYPE_REGS,     /* a whole struct pt_regs lies at the CFA */
    TYPE_IRET_REGS /* only its tail does, which the CPU pushed */
} frame_type;

/* What an entry's offsets count from: a register's slot, or one of these. */
enum { BASE_NONE = BKS_SLOT_COUNT, BASE_CFA, BASE_AT_SP, BASE_AT_BP, BASE_INVALID };

typedef struct entry {
    int16_t sp_offset, bp_offset;
    unsigned sp_base, bp_base, type;
    bool is_signal;
} entry;

static unsigned base_of(uint32_t layout, unsigned number) {
    static const uint8_t original[] = {BASE_NONE,   BASE_CFA,    BKS_X86_RDX, BKS_X86_RDI,
                                       BKS_X86_RBP, BKS_X86_RSP, BKS_X86_R10, BKS_X86_R13,
                                       BASE_AT_BP,  BASE_AT_SP};
    /* Since Linux commit 1735858caa4b ("objtool/x86: Reorder ORC register numbering"). */
    static const uint8_t reordered[] = {BASE_NONE,   BKS_X86_RAX, BKS_X86_RDX, BKS_X86_RSP,
                                        BKS_X86_RBP, BKS_X86_RDI, BKS_X86_R10, BKS_X86_R13,
                                        BASE_CFA,    BASE_AT_SP,  BASE_AT_BP};
    if (layout == BKS_ORC_7)
        return number < BKS_COUNT(reordered) ? reordered[number] : BASE_INVALID;
    return number < BKS_COUNT(original) ? original[number] : BASE_INVALID;
}

/* From the lowest bit of the last byte:
 *   4.14  type:2 end:1            (end is padding before 4.19)
 *   6.3   type:2 signal:1 end:1
 *   6.4   type:3 signal:1         ("undefined" and "end" have become types) */
static entry decode(uint32_t layout, const uint8_t bytes[ENTRY_SIZE]) {
    bks_reader reader = bks_reader_over((bks_span){bytes, ENTRY_SIZE});
    entry decoded;
    decoded.sp_offset = (int16_t)bks_read_u16(&reader);
    decoded.bp_offset = (int16_t)bks_read_u16(&reader);
    unsigned bases = bks_read_u8(&reader);
    unsigned bits = bks_read_u8(&reader);
    decoded.sp_base = base_of(layout, bases & 15);
    decoded.bp_base = base_of(layout, bases >> 4);
    if (layout >= BKS_ORC_6_4) {
        decoded.type = bits & 7;
        decoded.is_signal = bits & 8;
        return decoded;
    }
    /* The end bit is also set on code that has callers, such as retpolines, so it proves nothing.
     * Where a stack really ends is then for the target to say. */
    decoded.type = decoded.sp_base == BASE_NONE ? TYPE_UNDEFINED : TYPE_CALL + (bits & 3);
    decoded.is_signal = layout == BKS_ORC_6_3 ? bits & 4 : decoded.type != TYPE_CALL;
    return decoded;
}

typedef struct address_table {
    const bks_section *section;
    const bks_memory *memory;
    bks_status *status; /* of the first read that failed */
} address_table;

static inline uint64_t address_at(const void *items, size_t index) {
    const address_table *table = items;
    int32_t distance = 0;
    if (*table->status == BKS_OK)
        *table->status = bks_section_read(table->section, table->memory, index * ADDRESS_SIZE,
                                          &distance, sizeof distance);
    return table->section->address + index * ADDRESS_SIZE + (uint64_t)distance;
}

/* Finds the last entry at or below `pc`. Of several at one address the last counts: the others
 * merely end the code that comes before. */
static bks_status search(const bks_section *addresses, const bks_memory *memory, uint64_t pc,
                         uint64_t *index) {
    bks_status status = BKS_OK;
    const address_table table = {addresses, memory, &status};
    size_t count = bks_bisect(&table, addresses->size / ADDRESS_SIZE, pc, address_at);
    *index = count - 1;
    return status == BKS_OK && !count ? BKS_ERROR_NOT_FOUND : status;
}

static bool set_cfa(const entry *from, bks_row *row) {
    if (from->sp_base < BKS_SLOT_COUNT) {
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, from->sp_base, from->sp_offset);
    } else if (from->sp_base == BASE_AT_BP) {
        row->cfa = bks_rule_of(BKS_RULE_AT_REGISTER, BKS_X86_RBP, from->sp_offset);
    } else if (from->sp_base == BASE_AT_SP) {
        /* After a switch to an interrupt stack, whose top word is the old SP. */
        row->cfa = bks_rule_of(BKS_RULE_AT_REGISTER, BKS_X86_RSP, 0);
        row->cfa_addend = from->sp_offset;
    } else {
        return false;
    }
    return true;
}

static bool set_registers(unsigned type, bks_row *row) {
    static const uint8_t pt_regs[] = {BKS_X86_R15, BKS_X86_R14, BKS_X86_R13, BKS_X86_R12,
                                      BKS_X86_RBP, BKS_X86_RBX, BKS_X86_R11, BKS_X86_R10,
                                      BKS_X86_R9,  BKS_X86_R8,  BKS_X86_RAX, BKS_X86_RCX,
                                      BKS_X86_RDX, BKS_X86_RSI, BKS_X86_RDI};
    /* The error code follows those, and then the CPU's ip, cs, flags, sp and ss. */
    enum { IRET_FRAME = (BKS_COUNT(pt_regs) + 1) * WORD, IRET_SP = 3 * WORD };
    for (unsigned i = 0; i < BKS_COUNT(pt_regs); i++) {
        unsigned slot = pt_regs[i];
        if (type == TYPE_REGS)
            bks_row_save_at_cfa(row, slot, (int32_t)i * WORD);
        else if (type == TYPE_IRET_REGS)
            bks_row_set(row, slot, bks_rule_of(BKS_RULE_SAME, 0, 0));
        else if (slot != BKS_X86_RBP && (bks_cpu_x86_64.preserved & BKS_BIT(slot)))
            /* ORC does not say where a function keeps these. */
            bks_row_set(row, slot, bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
    }
    if (type == TYPE_CALL) {
        bks_row_save_at_cfa(row, BKS_X86_RIP, -WORD);
        return true;
    }
    int32_t iret_frame = type == TYPE_REGS ? IRET_FRAME : 0;
    bks_row_save_at_cfa(row, BKS_X86_RIP, iret_frame);
    bks_row_save_at_cfa(row, BKS_X86_RSP, iret_frame + IRET_SP);
    return type <= TYPE_IRET_REGS;
}

static bool set_frame_pointer(const entry *from, bks_row *row) {
    if (from->bp_base == BASE_CFA)
        bks_row_save_at_cfa(row, BKS_X86_RBP, from->bp_offset);
    else if (from->bp_base == BKS_X86_RBP)
        bks_row_set(row, BKS_X86_RBP,
                    bks_rule_of(BKS_RULE_AT_REGISTER, BKS_X86_RBP, from->bp_offset));
    else
        return from->bp_base == BASE_NONE;
    return true;
}

bks_status bks_orc_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                            bks_row *row, bks_fault *fault) {
    const bks_section *addresses = &module->sections[BKS_SECTION_ORC_IP];
    const bks_section *entries = &module->sections[BKS_SECTION_ORC];
    uint32_t layout = module->table_version;
    if (layout < BKS_ORC_4_14 || layout > BKS_ORC_7)
        return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "the ORC layout is unknown", layout);
    if (addresses->size / ADDRESS_SIZE != entries->size / ENTRY_SIZE)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "the two ORC tables differ in length",
                             entries->address);

    uint64_t index;
    uint8_t bytes[ENTRY_SIZE];
    bks_status status = search(addresses, memory, pc, &index);
    if (status == BKS_OK)
        status = bks_section_read(entries, memory, index * ENTRY_SIZE, bytes, sizeof bytes);
    if (status == BKS_ERROR_NOT_FOUND)
        return status;
    if (status != BKS_OK)
        return bks_fault_set(fault, status, "the ORC table cannot be read", entries->address);

    entry found = decode(layout, bytes);
    if (found.type == TYPE_UNDEFINED)
        return BKS_ERROR_NOT_FOUND;
    bks_row_init(row, &bks_cpu_x86_64, pc);
    if (found.type == TYPE_END_OF_STACK) {
        row->flags = BKS_ROW_OUTERMOST;
        return BKS_OK;
    }
    row->flags = found.is_signal ? BKS_ROW_SIGNAL : 0;
    if (!set_cfa(&found, row) || !set_registers(found.type, row) || !set_frame_pointer(&found, row))
        return bks_fault_set(fault, BKS_ERROR_MALFORMED,
                             "an ORC entry has an unknown type or register",
                             entries->address + index * ENTRY_SIZE);
    return BKS_OK;
}
