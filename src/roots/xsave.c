#include "roots/xsave.h"

#include "roots/values.h"

bks_xsave_layout bks_xsave;

/* Registers from DWARF number `first` on keep bytes `start` to `start + width` in `part`. */
static const struct piece {
    uint8_t first, count, part, start, width;
} pieces[] = {
    {17, 16, BKS_XSAVE_YMM_HIGH, 16, 16}, {17, 16, BKS_XSAVE_ZMM_HIGH, 32, 32},
    {67, 16, BKS_XSAVE_ZMM_16, 0, 64},    {118, 8, BKS_XSAVE_MASKS, 0, 8},
    {130, 16, BKS_XSAVE_APX, 0, 8},
};

/* XSAVE does not write a part that is all zeros. It only clears that part's bit in the header. */
static uint8_t *fill_in(uint8_t *area, unsigned part) {
    uint64_t present;
    memcpy(&present, area + BKS_XSAVE_HEADER, sizeof present);
    if (!(present & BKS_BIT(part))) {
        memset(area + bks_xsave.offsets[part], 0, bks_xsave.sizes[part]);
        present |= BKS_BIT(part);
        memcpy(area + BKS_XSAVE_HEADER, &present, sizeof present);
    }
    return area + bks_xsave.offsets[part];
}

bks_status bks_xsave_transfer(uint8_t *area, unsigned number, size_t skip, uint8_t *buffer,
                              size_t size, bool write) {
    for (const struct piece *p = pieces; p < pieces + BKS_COUNT(pieces) && skip < size; p++) {
        unsigned index = number - p->first;
        if (index >= p->count || p->start != skip || !(bks_xsave.parts & BKS_BIT(p->part)))
            continue;
        uint8_t *place = fill_in(area, p->part) + (size_t)index * p->width;
        size_t length = bks_min(p->width, size - skip);
        memcpy(write ? place : buffer + skip, write ? buffer + skip : place, length);
        skip += length;
    }
    return skip >= size ? BKS_OK : BKS_ERROR_UNAVAILABLE;
}
