#include "format/win64/table.h"

#include "base/array.h"
#include "format/win64/win64.h"

static int compare_entries(const void *a, const void *b) {
    return bks_compare(((const bks_win64_entry *)a)->begin, ((const bks_win64_entry *)b)->begin);
}

static bks_status check_entry(const bks_win64_tables *tables, bks_win64_entry entry, uint64_t start,
                              uint64_t end, bks_error *error) {
    uint64_t address = tables->base + entry.begin;
    if (entry.end < entry.begin || !bks_fits(address - start, entry.end - entry.begin, end - start))
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "the region's code does not hold 0x%" PRIx64 "-0x%" PRIx64
                        ", which the function table describes",
                        address, tables->base + entry.end);
    bks_row row;
    bks_fault fault = {"its unwind info is not aligned to 4 bytes", 0};
    bks_status status =
        (tables->base + (entry.info & ~(uint32_t)BKS_WIN64_INDIRECT)) % 4
            ? BKS_ERROR_MALFORMED
            : bks_win64_table_row(tables, entry, tables->base + entry.end - 1, &row, &fault);
    if (status != BKS_OK)
        return bks_fail(error, status, "the function at 0x%" PRIx64 ": %s", address, fault.what);
    return BKS_OK;
}

bks_status bks_win64_clean(const bks_win64_tables *tables, uint64_t start, uint64_t end,
                           bks_writer *pdata, bks_error *error) {
    bks_win64_entry *entries = (bks_win64_entry *)pdata->data;
    size_t count = 0;
    for (size_t i = 0; i < pdata->size / sizeof *entries; i++) {
        if (entries[i].begin == entries[i].end)
            continue;
        BKS_TRY(check_entry(tables, entries[i], start, end, error));
        entries[count++] = entries[i];
    }
    pdata->size = count * sizeof *entries;
    bks_sort(pdata, sizeof *entries, compare_entries);
    for (size_t i = 1; i < count; i++)
        if (entries[i].begin < entries[i - 1].end)
            return bks_fail(error, BKS_ERROR_OVERLAP,
                            "two function table entries cover the code at 0x%" PRIx64,
                            tables->base + entries[i].begin);
    return BKS_OK;
}

/* Visits each unwind info that an entry leads to, for as long as `visit` returns true. */
typedef bool (*info_visitor)(const void *context, const bks_win64_info *info);

static bool each_info(const bks_win64_tables *tables, bks_win64_entry entry, info_visitor visit,
                      const void *context) {
    const bks_win64_tables local = {tables->base, tables->pdata, tables->xdata, NULL};
    bks_win64_info info;
    bks_fault fault;
    bks_status status = bks_win64_read_info(&local, entry, &info, &fault);
    for (unsigned depth = 0; status == BKS_OK && visit(context, &info);)
        status = bks_win64_follow_chain(&local, &info, &depth, &fault);
    return status == BKS_END && !(entry.info & BKS_WIN64_INDIRECT);
}

static bool can_move(const void *context, const bks_win64_info *info) {
    (void)context;
    return (!(info->flags & BKS_WIN64_HANDLERS) || info->handler == BKS_WIN64_FAR_HANDLER) &&
           !((info->flags & BKS_WIN64_CHAINED) && (info->chained.info & BKS_WIN64_INDIRECT));
}

bool bks_win64_is_movable(const bks_win64_tables *tables) {
    bks_win64_entry entry;
    bks_fault fault;
    for (size_t i = 0; bks_win64_entry_at(tables, i, &entry, &fault) == BKS_OK; i++)
        if (!each_info(tables, entry, can_move, NULL))
            return false;
    return true;
}

typedef struct move {
    const bks_win64_tables *from;
    const bks_win64_destination *to;
} move;

static bool store_rva(const move *m, uint64_t address, void *field) {
    uint32_t rva = (uint32_t)(address - m->to->base);
    memcpy(field, &rva, sizeof rva);
    return m->to->base + rva == address;
}

static bool store_entry(const move *m, bks_win64_entry entry, uint8_t *out) {
    uint64_t base = m->from->base;
    uint64_t info = base + entry.info - m->from->xdata->address + m->to->xdata_address;
    return store_rva(m, base + entry.begin, out + offsetof(bks_win64_entry, begin)) &&
           store_rva(m, base + entry.end, out + offsetof(bks_win64_entry, end)) &&
           store_rva(m, info, out + offsetof(bks_win64_entry, info));
}

static bool move_info(const void *context, const bks_win64_info *info) {
    const move *m = context;
    uint64_t offset = info->address - m->from->xdata->address;
    uint8_t *out = (uint8_t *)m->to->xdata + offset;
    *out &= (uint8_t)~(BKS_WIN64_NO_TAIL_JUMPS << BKS_WIN64_FLAGS_SHIFT);
    if (info->flags & BKS_WIN64_CHAINED)
        return store_entry(m, info->chained, out + info->tail_offset);
    if (!(info->flags & BKS_WIN64_HANDLERS))
        return true;
    bks_win64_far_handler data;
    if (info->handler != BKS_WIN64_FAR_HANDLER || !m->to->thunk_to ||
        !bks_span_copy(bks_section_span(m->from->xdata),
                       offset + info->tail_offset + sizeof info->handler, &data, sizeof data))
        return false;
    uint64_t thunk = m->to->thunk_to(m->to->context, data.handler);
    return thunk && store_rva(m, thunk, out + info->tail_offset);
}

bks_status bks_win64_move(const bks_win64_tables *tables, const bks_win64_destination *to,
                          bks_error *error) {
    const move m = {tables, to};
    if (tables->xdata->size)
        memcpy(to->xdata, tables->xdata->data, tables->xdata->size);
    bks_win64_entry entry;
    bks_fault fault;
    for (size_t i = 0; bks_win64_entry_at(tables, i, &entry, &fault) == BKS_OK; i++)
        if (!store_entry(&m, entry, (uint8_t *)to->pdata + i * sizeof entry) ||
            !each_info(tables, entry, move_info, &m))
            return bks_fail(error, BKS_ERROR_LIMIT,
                            "the unwind info or handler of the function at 0x%" PRIx64
                            " cannot be put within its reach",
                            tables->base + entry.begin);
    return BKS_OK;
}
