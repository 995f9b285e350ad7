/* Undoes a prolog, or finishes an epilog, on a stack pointer that is kept as register + offset. */
#include "format/win64/epilog.h"
#include "format/win64/win64.h"

enum { WORD = 8, MACHINE_FRAME_SP = 24 };

typedef struct place {
    unsigned source;
    int64_t offset;
} place;

typedef struct unwinding {
    bks_row *row;
    place sp;
    bool too_large;
} unwinding;

static unwinding begin(bks_row *row, uint64_t start, uint64_t end) {
    bks_row_init(row, &bks_cpu_win64, start);
    row->end = end;
    row->flags = BKS_ROW_ZERO_ENDS;
    return (unwinding){row, {BKS_X86_RSP, 0}, false};
}

static bks_rule rule_at(unwinding *u, bks_rule_kind kind, place where, int64_t further) {
    int64_t offset = where.offset + further;
    u->too_large |= offset != (int32_t)offset;
    return bks_rule_of(kind, where.source, (int32_t)offset);
}

static void restore(unwinding *u, unsigned slot, place where, int64_t further) {
    bks_row_set(u->row, slot, rule_at(u, BKS_RULE_AT_REGISTER, where, further));
}

static void pop(unwinding *u, unsigned slot) {
    restore(u, slot, u->sp, 0);
    u->sp.offset += WORD;
}

static void pop_machine_frame(unwinding *u, bool has_error_code) {
    u->sp.offset += has_error_code ? WORD : 0;
    restore(u, BKS_X86_RIP, u->sp, 0);
    restore(u, BKS_X86_RSP, u->sp, MACHINE_FRAME_SP);
    u->row->flags |= BKS_ROW_SIGNAL;
}

static bks_status finish(unwinding *u, bks_fault *fault) {
    bks_row *row = u->row;
    if (!(row->flags & BKS_ROW_SIGNAL))
        pop(u, BKS_X86_RIP);
    row->cfa = rule_at(u, BKS_RULE_REGISTER, u->sp, 0);
    for (uint64_t left = row->ruled; left; left &= left - 1) {
        bks_rule *rule = &row->rules[bks_lowest_bit(left)];
        if (rule->source == u->sp.source)
            *rule = rule_at(u, BKS_RULE_AT_CFA, (place){0, rule->offset}, -u->sp.offset);
    }
    return u->too_large
               ? bks_fault_set(fault, BKS_ERROR_LIMIT, "the frame is over 2 GiB", row->start)
               : BKS_OK;
}

/* Narrows the row so that it does not reach across `boundary`. */
static void cut(bks_row *row, uint64_t pc, uint64_t boundary) {
    if (boundary <= pc)
        row->start = bks_max(row->start, boundary);
    else
        row->end = bks_min(row->end, boundary);
}

/* Saved registers count from the frame pointer once that is set, and before from the SP. */
static void find_frame_base(const bks_win64_info *info, uint64_t done, place *base) {
    bks_win64_code code;
    for (size_t i = 0; done != UINT64_MAX && bks_win64_next_code(info, &i, &code);)
        if (code.operation == BKS_UWOP_SET_FPREG && code.offset > done)
            return;
    if (info->frame_slot != BKS_NO_SLOT)
        *base = (place){info->frame_slot, -info->frame_offset};
}

/* `done` is how much of the prolog has run. */
static void undo_codes(unwinding *u, const bks_win64_info *info, uint64_t done, place *base) {
    find_frame_base(info, done, base);
    bks_win64_code code;
    for (size_t i = 0; bks_win64_next_code(info, &i, &code);) {
        if (code.offset > done)
            continue;
        if (code.operation == BKS_UWOP_PUSH_NONVOL)
            pop(u, bks_x86_slot(code.detail));
        else if (code.operation == BKS_UWOP_ALLOC_SMALL)
            u->sp.offset += code.bytes;
        else if (code.operation == BKS_UWOP_SET_FPREG)
            u->sp = *base;
        else if (code.operation == BKS_UWOP_SAVE_NONVOL)
            restore(u, bks_x86_slot(code.detail), *base, code.bytes);
        else if (code.operation == BKS_UWOP_SAVE_XMM128)
            restore(u, BKS_X86_XMM0 + code.detail, *base, code.bytes);
        else if (code.operation == BKS_UWOP_PUSH_MACHFRAME)
            pop_machine_frame(u, code.detail);
    }
}

static bks_status undo_prolog(unwinding *u, const bks_win64_tables *tables, bks_win64_info *info,
                              uint64_t done, bks_fault *fault) {
    place base = u->sp;
    bks_status status = BKS_OK;
    for (unsigned depth = 0; status == BKS_OK; done = UINT64_MAX) {
        undo_codes(u, info, done, &base);
        status = bks_win64_follow_chain(tables, info, &depth, fault);
    }
    return status == BKS_END ? finish(u, fault) : status;
}

/* Version 2 lists its epilogs. The first code has their common size, and a flag for one that ends
 * the function; each other code has the distance from one to the function's end. Returns where the
 * one that holds `pc` starts, or 0. */
static uint64_t find_listed_epilog(const bks_win64_info *info, uint64_t end, uint64_t pc,
                                   bks_row *row) {
    uint64_t found = 0;
    uint64_t size = 0;
    bks_win64_code code;
    for (size_t i = 0; bks_win64_next_code(info, &i, &code) && code.operation == BKS_UWOP_EPILOG;) {
        uint64_t distance = (uint64_t)code.detail << 8 | code.offset;
        if (i == 1) {
            size = code.offset;
            distance = code.detail & 1 ? size : 0;
        }
        if (!distance)
            continue;
        cut(row, pc, end - distance);
        cut(row, pc, end - distance + size);
        if (pc - (end - distance) < size)
            found = end - distance;
    }
    return found;
}

/* A listed epilog begins after the allocation is freed, and pops what the prolog pushed. An 8-byte
 * allocation before the pushes is a pushed flags register, which a one-byte pop removes. */
static bks_status finish_listed_epilog(unwinding *u, const bks_win64_tables *tables,
                                       bks_win64_info *info, uint64_t at, uint64_t pc,
                                       bks_fault *fault) {
    bool has_popped = false;
    bks_status status = BKS_OK;
    for (unsigned depth = 0; status == BKS_OK;) {
        bks_win64_code code;
        for (size_t i = 0; bks_win64_next_code(info, &i, &code);) {
            bool is_push = code.operation == BKS_UWOP_PUSH_NONVOL;
            if (code.operation == BKS_UWOP_PUSH_MACHFRAME)
                pop_machine_frame(u, code.detail);
            if (!is_push &&
                !(has_popped && code.operation == BKS_UWOP_ALLOC_SMALL && code.bytes == WORD))
                continue;
            if (at >= pc && is_push)
                pop(u, bks_x86_slot(code.detail));
            else if (at >= pc)
                u->sp.offset += WORD;
            cut(u->row, pc, at + 1);
            at += is_push && code.detail >= BKS_X86_R8 ? 2 : 1;
            has_popped = true;
        }
        status = bks_win64_follow_chain(tables, info, &depth, fault);
    }
    return status == BKS_END ? finish(u, fault) : status;
}

static bks_status row_from_info(const bks_win64_tables *tables, bks_win64_entry entry,
                                bks_win64_info *info, uint64_t pc, bks_row *row, bks_fault *fault) {
    uint64_t start = tables->base + entry.begin;
    uint64_t end = tables->base + entry.end;
    unwinding u = begin(row, start, end);
    /* An indirect entry covers a part of another's body. */
    if (entry.info & BKS_WIN64_INDIRECT)
        return undo_prolog(&u, tables, info, UINT64_MAX, fault);
    uint64_t epilog = info->version == 2 ? find_listed_epilog(info, end, pc, row) : 0;
    if (epilog)
        return finish_listed_epilog(&u, tables, info, epilog, pc, fault);
    if (pc - start >= info->prolog_size) {
        cut(row, pc, start + info->prolog_size);
        return undo_prolog(&u, tables, info, UINT64_MAX, fault);
    }
    bks_win64_code code;
    for (size_t i = 0; bks_win64_next_code(info, &i, &code);)
        if (code.operation != BKS_UWOP_EPILOG)
            cut(row, pc, start + bks_min(code.offset, info->prolog_size));
    return undo_prolog(&u, tables, info, pc - start, fault);
}

bks_status bks_win64_table_row(const bks_win64_tables *tables, bks_win64_entry entry, uint64_t pc,
                               bks_row *row, bks_fault *fault) {
    bks_win64_info info;
    BKS_TRY(bks_win64_read_info(tables, entry, &info, fault));
    return row_from_info(tables, entry, &info, pc, row, fault);
}

static bks_status epilog_row(const bks_win64_epilog *epilog, uint64_t pc, bks_row *row,
                             bks_fault *fault) {
    unwinding u = begin(row, pc, pc + 1);
    u.sp = (place){epilog->source, epilog->offset};
    for (size_t i = 0; i < epilog->pop_count; i++)
        pop(&u, epilog->pops[i]);
    return finish(&u, fault);
}

/* libgcc's stack probe pushes two registers, and yet has no entry. */
static void allow_for_stack_probe(const bks_win64_tables *tables, uint64_t pc,
                                  bks_win64_epilog *left) {
    /* push %rcx; push %rax; cmp $0x1000, %rax; lea 24(%rsp), %rcx ... pop %rax; pop %rcx; ret */
    static const uint8_t head[] = {0x51, 0x50, 0x48, 0x3d, 0x00, 0x10, 0x00,
                                   0x00, 0x48, 0x8d, 0x4c, 0x24, 0x18};
    static const uint8_t tail[] = {0x58, 0x59, 0xc3};
    enum { SIZE = 50, LAST = SIZE - 1 };
    uint8_t code[LAST + SIZE];
    if (bks_win64_fetch(tables, pc - LAST, code, sizeof code) != BKS_OK)
        return;
    for (size_t into = 1; into < LAST; into++) {
        const uint8_t *probe = code + LAST - into;
        if (!memcmp(probe, head, sizeof head) &&
            !memcmp(probe + SIZE - sizeof tail, tail, sizeof tail))
            left->offset = into == 1 || into == LAST - 1 ? WORD : 2 * WORD;
    }
}

/* A leaf makes no calls, so a return address without an entry means that tables are missing. */
static bks_status leaf_row(const bks_module *module, const bks_win64_tables *tables, uint64_t pc,
                           bool is_return_address, bks_row *row, bks_fault *fault) {
    if (is_return_address || !(module->flags & BKS_MODULE_WIN64) ||
        (module->flags & BKS_MODULE_FRAME_POINTERS) ||
        (module->file_status != BKS_OK && !tables->pdata->size))
        return BKS_ERROR_NOT_FOUND;
    bks_win64_epilog left = {.source = BKS_X86_RSP};
    if (!(module->flags & BKS_MODULE_JIT))
        allow_for_stack_probe(tables, pc, &left);
    return epilog_row(&left, pc, row, fault);
}

/* Windows describes its exception dispatcher with a machine frame. Wine up to 8 instead stores the
 * interrupted PC as if it were a return address, under a frame of three pushes. */
static bool is_wine_dispatcher(const bks_win64_tables *tables, const bks_win64_info *info,
                               uint64_t return_address) {
    /* lea -0x20(%rcx), %rbp; mov %rsp, %rdx; lea 0x4f0(%rsp), %rcx; call */
    static const uint8_t call[] = {0x48, 0x8d, 0x69, 0xe0, 0x48, 0x89, 0xe2, 0x48,
                                   0x8d, 0x8c, 0x24, 0xf0, 0x04, 0x00, 0x00, 0xe8};
    enum { SLOTS = 4 };
    uint8_t code[sizeof call + sizeof(int32_t)];
    return info->frame_slot == BKS_X86_RBP && info->slot_count == SLOTS &&
           bks_win64_fetch(tables, return_address - sizeof code, code, sizeof code) == BKS_OK &&
           !memcmp(code, call, sizeof call);
}

bks_status bks_win64_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                              bool is_return_address, bks_row *row, bks_fault *fault) {
    const bks_win64_tables tables = bks_win64_tables_of(module, memory);
    uint64_t lookup = pc - is_return_address;
    bks_win64_entry entry;
    bks_status status = bks_win64_find_entry(&tables, lookup, &entry, fault);
    if (status == BKS_ERROR_NOT_FOUND)
        return leaf_row(module, &tables, pc, is_return_address, row, fault);
    BKS_TRY(status);
    bks_win64_info info;
    BKS_TRY(bks_win64_read_info(&tables, entry, &info, fault));
    bool hides_epilogs = (info.version == 1 || (entry.info & BKS_WIN64_INDIRECT)) &&
                         (info.slot_count || (info.flags & BKS_WIN64_CHAINED));
    if (hides_epilogs && !is_return_address) {
        bks_win64_epilog epilog;
        status = bks_win64_find_epilog(&tables, &info, pc, module->end, &epilog, fault);
        if (status != BKS_END)
            return status == BKS_OK ? epilog_row(&epilog, pc, row, fault) : status;
    }
    bool is_dispatcher = is_return_address && is_wine_dispatcher(&tables, &info, pc);
    BKS_TRY(row_from_info(&tables, entry, &info, lookup, row, fault));
    if (is_dispatcher)
        row->flags |= BKS_ROW_SIGNAL;
    if (hides_epilogs) {
        row->start = lookup;
        row->end = bks_min(row->end, pc + 1);
    }
    return BKS_OK;
}
