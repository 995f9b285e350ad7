#include "unwind/rows/crossing/clues_win64.h"

#include "format/win64/info.h"
#include "image/minidump/layout.h"
#include "unwind/rows/crossing/calls.h"

enum { WORD = 8, USER_CODE_SEGMENT = 0x33 };

static bool read_context(bks_target *target, uint64_t address, mdmp_context *context) {
    return bks_target_read(target, address, context, sizeof *context) == BKS_OK &&
           context->segments[0] == USER_CODE_SEGMENT;
}

/* Dispatch works on copies of the CONTEXT, which it unwinds. Only the one that it started from has
 * an EXCEPTION_RECORD after it, with the same address. */
bool bks_exception_context_row(const bks_query *query, uint64_t address, bks_row *row) {
    enum { RECORD = 0x4f0, EXCEPTION_ADDRESS = RECORD + 16 };
    mdmp_context context;
    uint64_t faulted;
    if (!read_context(query->target, address, &context) ||
        bks_walker_load(query->walker, address + EXCEPTION_ADDRESS, &faulted) != BKS_OK ||
        faulted != context.rip)
        return false;
    bks_row_init(row, query->target->cpu, query->pc);
    row->flags = BKS_ROW_SIGNAL;
    row->cfa =
        bks_rule_of(BKS_RULE_REGISTER, BKS_X86_RSP, (int32_t)(address - query->walker->frame.sp));
    bks_row_save_at_cfa(row, BKS_X86_RIP, offsetof(mdmp_context, rip));
    for (unsigned i = 0; i < BKS_COUNT(context.general); i++)
        bks_row_save_at_cfa(row, bks_x86_slot(i),
                            (int32_t)(offsetof(mdmp_context, general) + i * sizeof(uint64_t)));
    return true;
}

size_t bks_captured_context_size(const bks_walker *walker, uint64_t address) {
    enum { SIZE = 0x4d0, RSP = 4 };
    mdmp_context context;
    uint64_t pushed;
    bool is_live = read_context(walker->target, address, &context) &&
                   context.general[RSP] > address + SIZE &&
                   bks_walker_load(walker, context.general[RSP] - WORD, &pushed) == BKS_OK &&
                   pushed == context.rip;
    return is_live ? SIZE : 0;
}

/* Of the whole function at `address`, which begins at *start. */
static bool read_info(bks_target *target, uint64_t address, bks_win64_info *info, uint64_t *start) {
    const bks_piece piece = bks_piece_at(target, address);
    bks_module module;
    bks_origin origin = {0};
    if (piece.kind != BKS_IN_FUNCTION ||
        bks_space_find(target, piece.function, &module, &origin) != BKS_OK)
        return false;
    const bks_win64_tables tables = bks_win64_tables_of(&module, &target->memory);
    bks_win64_entry entry;
    bks_fault ignored;
    bool is_read = bks_win64_find_entry(&tables, piece.function, &entry, &ignored) == BKS_OK &&
                   bks_win64_read_info(&tables, entry, info, &ignored) == BKS_OK;
    bks_registry_unpin(origin.pin);
    *start = piece.function;
    return is_read;
}

/* The block is a function of its own, which gets that SP as its second argument and first of all
 * stores it in its home space. So does one that runs destructors, but that has no handler. */
uint64_t bks_catching_sp(const bks_walker *walker) {
    static const uint8_t store[] = {0x48, 0x89, 0x54, 0x24, 0x10}; /* mov %rdx, 16(%rsp) */
    uint8_t code[sizeof store];
    bks_win64_info info;
    uint64_t start, sp;
    bool is_catch = read_info(walker->target, walker->callee, &info, &start) &&
                    (info.flags & BKS_WIN64_HANDLERS) &&
                    bks_target_read(walker->target, start, code, sizeof code) == BKS_OK &&
                    !memcmp(code, store, sizeof store) &&
                    bks_walker_load(walker, walker->frame.sp + WORD, &sp) == BKS_OK;
    return is_catch ? sp : 0;
}

uint64_t bks_least_frame_register(const bks_walker *walker, unsigned slot, bool *may_have_grown) {
    bks_win64_info info;
    bks_win64_code code;
    uint64_t start, value = walker->frame.sp;
    if (!read_info(walker->target, bks_walker_address(walker), &info, &start) ||
        info.frame_slot != slot)
        return 0;
    for (size_t i = 0;
         bks_win64_next_code(&info, &i, &code) && code.operation != BKS_UWOP_SET_FPREG;) {
        if (code.operation == BKS_UWOP_PUSH_NONVOL)
            value += WORD;
        else if (code.operation == BKS_UWOP_ALLOC_SMALL)
            value += code.bytes;
    }
    *may_have_grown = bks_may_lower_sp(walker->target, start + info.prolog_size, walker->frame.pc);
    return value + info.frame_offset;
}
