#include "format/win64/info.h"

#include "base/bisect.h"

enum { NIBBLE = 15 };

bks_status bks_win64_fetch(const bks_win64_tables *tables, uint64_t address, void *buffer,
                           size_t length) {
    uint64_t offset = address - tables->xdata->address;
    if (offset < tables->xdata->size)
        return bks_section_read(tables->xdata, tables->memory, offset, buffer, length);
    return bks_memory_read(tables->memory, address, buffer, length);
}

bks_status bks_win64_entry_at(const bks_win64_tables *tables, size_t index, bks_win64_entry *entry,
                              bks_fault *fault) {
    uint64_t offset = index * sizeof *entry;
    bks_status status =
        bks_section_read(tables->pdata, tables->memory, offset, entry, sizeof *entry);
    return status == BKS_OK ? status
                            : bks_fault_set(fault, status, "the function table cannot be read",
                                            tables->pdata->address + offset);
}

typedef struct search {
    const bks_win64_tables *tables;
    bks_fault *fault;
    bks_status *status; /* of the first read that failed */
} search;

static inline uint64_t begin_at(const void *items, size_t index) {
    const search *s = items;
    bks_win64_entry entry = {0};
    if (*s->status == BKS_OK)
        *s->status = bks_win64_entry_at(s->tables, index, &entry, s->fault);
    return entry.begin;
}

/* The last entry that begins at or before the address may be empty, or lie inside the one that is
 * wanted. Leaf functions have no entry, so a miss must stay cheap. */
bks_status bks_win64_find_entry(const bks_win64_tables *tables, uint64_t address,
                                bks_win64_entry *entry, bks_fault *fault) {
    enum { MOST_EMPTY = 4096, MOST_NESTED = 16 };
    uint64_t rva = address - tables->base;
    bks_status status = BKS_OK;
    size_t count =
        bks_bisect(&(search){tables, fault, &status}, bks_win64_entry_count(tables), rva, begin_at);
    BKS_TRY(status);
    for (size_t empty = 0, nested = 0; count && nested <= MOST_NESTED; count--) {
        BKS_TRY(bks_win64_entry_at(tables, count - 1, entry, fault));
        if (entry->begin <= rva && rva < entry->end)
            return BKS_OK;
        if (entry->begin != entry->end)
            nested++;
        else if (++empty > MOST_EMPTY)
            return bks_fault_set(fault, BKS_ERROR_LIMIT,
                                 "over 4096 empty function table entries precede the PC", address);
    }
    return bks_fault_set(fault, BKS_ERROR_NOT_FOUND, "no function table entry covers the PC",
                         address);
}

static bks_status fetch_info(const bks_win64_tables *tables, uint64_t address, void *buffer,
                             size_t length, bks_fault *fault) {
    bks_status status = length ? bks_win64_fetch(tables, address, buffer, length) : BKS_OK;
    return status == BKS_OK
               ? status
               : bks_fault_set(fault, status, "the unwind info cannot be read", address);
}

/* Replaces an indirect entry with the one that it refers to. */
static bks_status resolve(const bks_win64_tables *tables, bks_win64_entry *entry,
                          bks_fault *fault) {
    for (unsigned depth = 0; entry->info & BKS_WIN64_INDIRECT; depth++) {
        uint64_t address = tables->base + entry->info - BKS_WIN64_INDIRECT;
        if (depth == BKS_WIN64_MAX_CHAIN)
            return bks_fault_set(fault, BKS_ERROR_LIMIT,
                                 "over 32 function table entries refer to each other", address);
        BKS_TRY(fetch_info(tables, address, entry, sizeof *entry, fault));
    }
    return BKS_OK;
}

static bool is_valid(const bks_win64_info *info, unsigned operation, unsigned detail) {
    if (operation == BKS_UWOP_SET_FPREG)
        return info->frame_slot != BKS_NO_SLOT;
    if (operation == BKS_UWOP_EPILOG)
        return info->version == 2;
    return detail <= 1 ||
           (operation != BKS_UWOP_ALLOC_LARGE && operation != BKS_UWOP_PUSH_MACHFRAME);
}

static bks_status check_codes(const bks_win64_info *info, bks_fault *fault) {
    for (size_t i = 0, size; i < info->slot_count; i += size) {
        unsigned operation = info->slots[i][1] & NIBBLE;
        unsigned detail = info->slots[i][1] >> 4;
        size = is_valid(info, operation, detail) ? bks_win64_code_slots(operation, detail) : 0;
        if (!size || i + size > info->slot_count)
            return bks_fault_set(
                fault, BKS_ERROR_MALFORMED,
                size ? "an unwind code runs past the last slot" : "an unwind code is not valid",
                info->address + sizeof(bks_win64_header) + i * BKS_WIN64_SLOT_SIZE);
    }
    return BKS_OK;
}

static bks_status refuse_version(const bks_win64_info *info, bks_fault *fault) {
#define UNKNOWN(version) "unwind info version " #version " is not supported, only 1 and 2"
    static const char *const texts[] = {[0] = UNKNOWN(0), [3] = UNKNOWN(3), [4] = UNKNOWN(4),
                                        [5] = UNKNOWN(5), [6] = UNKNOWN(6), [7] = UNKNOWN(7)};
    return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, texts[info->version], info->address);
}

bks_status bks_win64_read_info(const bks_win64_tables *tables, bks_win64_entry entry,
                               bks_win64_info *info, bks_fault *fault) {
    BKS_TRY(resolve(tables, &entry, fault));
    info->address = tables->base + entry.info;
    bks_win64_header header;
    BKS_TRY(fetch_info(tables, info->address, &header, sizeof header, fault));
    info->version = header.version_and_flags & (BKS_BIT(BKS_WIN64_FLAGS_SHIFT) - 1);
    if (info->version != 1 && info->version != 2)
        return refuse_version(info, fault);
    info->flags = header.version_and_flags >> BKS_WIN64_FLAGS_SHIFT;
    info->prolog_size = header.prolog_size;
    info->slot_count = header.slot_count;
    unsigned frame_register = header.frame & NIBBLE;
    info->frame_slot = frame_register ? bks_x86_slot(frame_register) : BKS_NO_SLOT;
    info->frame_offset = (uint8_t)((header.frame >> 4) * BKS_WIN64_FRAME_UNIT);
    info->tail_offset =
        (uint16_t)(sizeof header + bks_align_up(header.slot_count, 2) * BKS_WIN64_SLOT_SIZE);
    info->handler = 0;

    BKS_TRY(fetch_info(tables, info->address + sizeof header, info->slots,
                       (size_t)header.slot_count * BKS_WIN64_SLOT_SIZE, fault));
    uint64_t tail = info->address + info->tail_offset;
    if (info->flags & BKS_WIN64_CHAINED) {
        info->flags &= (uint8_t)~BKS_WIN64_HANDLERS;
        BKS_TRY(fetch_info(tables, tail, &info->chained, sizeof info->chained, fault));
    } else if (info->flags & BKS_WIN64_HANDLERS) {
        BKS_TRY(fetch_info(tables, tail, &info->handler, sizeof info->handler, fault));
    }
    return check_codes(info, fault);
}

bks_status bks_win64_follow_chain(const bks_win64_tables *tables, bks_win64_info *info,
                                  unsigned *depth, bks_fault *fault) {
    if (!(info->flags & BKS_WIN64_CHAINED))
        return BKS_END;
    if (++*depth > BKS_WIN64_MAX_CHAIN)
        return bks_fault_set(fault, BKS_ERROR_LIMIT, "unwind info is chained over 32 times",
                             info->address);
    return bks_win64_read_info(tables, info->chained, info, fault);
}
