#include "unwind/cached_rule.h"

/* How many words below `from`, an offset from the CFA, a register is saved: 0 if it is unchanged,
 * and UINT64_MAX if the rule is of another kind. */
static uint64_t depth_of(const bks_row *row, unsigned slot, int64_t from) {
    if (!bks_row_has(row, slot) || row->rules[slot].kind == BKS_RULE_SAME)
        return 0;
    int64_t bytes = from - row->rules[slot].offset;
    bool fits = row->rules[slot].kind == BKS_RULE_AT_CFA && bytes > 0 && bytes % 8 == 0;
    return fits ? (uint64_t)bytes / 8 : UINT64_MAX;
}

/* The `detail` field with BKS_CACHED_COMPLETE, or 0 if the other registers do not fit. */
static bks_cached_rule compress_others(const bks_row *row, int64_t return_offset) {
    uint64_t left = row->ruled & ~(BKS_BIT(row->return_slot) | BKS_BIT(BKS_HOST_CPU.fp));
    bks_cached_rule rule = BKS_CACHED_COMPLETE;
    for (int i = 0; i < BKS_CACHED_SLOT_COUNT; i++) {
        uint64_t depth = depth_of(row, bks_cached_slots[i], return_offset);
        if (depth > 15)
            return 0;
        rule |= depth << (BKS_CACHED_DETAIL_SHIFT + 4 * i);
        left &= ~BKS_BIT(bks_cached_slots[i]);
    }
    return left ? 0 : rule;
}

bks_cached_rule bks_compress_row(const bks_row *row, bks_method method) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    if (row->flags & BKS_ROW_OUTERMOST)
        return BKS_CACHED_SPECIAL | BKS_CACHED_OUTERMOST;
    int64_t offset = (int64_t)row->cfa.offset + row->cfa_addend;
    if ((row->flags & BKS_ROW_SIGNAL) || row->cfa.kind != BKS_RULE_REGISTER ||
        (row->cfa.source != cpu->sp && row->cfa.source != cpu->fp) || offset <= 0 ||
        offset >> (64 - BKS_CACHED_OFFSET_SHIFT) || bks_row_has(row, cpu->sp) ||
        row->return_slot != cpu->return_slot)
        return 0;

    /* The return address must lie within the frame, so that a walk checks only the frame's top. */
    uint64_t return_depth = depth_of(row, row->return_slot, 0);
    if (!return_depth || return_depth > (uint64_t)offset / 8 ||
        (BKS_HOST_CALL_PUSHES && return_depth != 1))
        return 0;
    int64_t return_offset = row->rules[row->return_slot].offset;
    uint64_t fp_depth = depth_of(row, cpu->fp, return_offset);
    if (fp_depth > UINT8_MAX)
        return 0;

    bks_cached_rule rule = (uint64_t)offset << BKS_CACHED_OFFSET_SHIFT;
    rule |= fp_depth << BKS_CACHED_FP_SHIFT;
    rule |= BKS_HOST_CALL_PUSHES ? 0 : return_depth << BKS_CACHED_DETAIL_SHIFT;
    rule |= row->cfa.source == cpu->fp ? BKS_CACHED_FROM_FP : 0;
    rule |= row->flags & BKS_ROW_SIGNED ? BKS_CACHED_SIGNED : 0;
    return method != BKS_HOST_METHOD ? rule : rule | compress_others(row, return_offset);
}
