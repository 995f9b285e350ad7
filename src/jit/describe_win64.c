#include "jit/describe.h"

bks_status bks_describe_win64(const bks_region *region, const bks_description *description,
                              const bks_function *functions, size_t count, bks_writer *record,
                              bks_error *error) {
    (void)region, (void)functions, (void)count, (void)error;
    bks_write_placed_item(record, BKS_ITEM_PDATA, &description->pdata);
    bks_write_placed_item(record, BKS_ITEM_XDATA, &description->xdata);
    return BKS_OK;
}
