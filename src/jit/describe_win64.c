/* A region's function table, from its frames and from a compiler's raw tables.
 *
 * The unwind info of frames is given an address just past the code or the raw info. Nothing is
 * written there: our unwinder reads the record, and whoever tells Windows moves the info first. */
#include "format/win64/table.h"
#include "jit/describe.h"
#include "jit/frame_win64.h"
#include "os/self.h"

enum { INFO_ALIGNMENT = 4 };

static bks_status take_raw_entries(const bks_bytes *pdata, bks_writer *entries, bks_error *error) {
    size_t whole = pdata->size - pdata->size % sizeof(bks_win64_entry);
    for (size_t i = whole; i < pdata->size; i++)
        if (((const uint8_t *)pdata->data)[i])
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the function table ends within an entry");
    bks_write_bytes(entries, pdata->data, whole);
    return BKS_OK;
}

/* Sets the RVAs that frames will use, and makes sure that they can join any raw tables. */
static bks_status make_room(const bks_block *code, uint64_t base, const bks_section *xdata,
                            bks_win64_output *output, bks_error *error) {
    uint64_t start = bks_address(code->address);
    const bks_section pdata = {base, output->pdata.size, output->pdata.data};
    bool precedes_code = xdata->address < start + code->size;
    if (pdata.size && (!bks_win64_is_movable(&(bks_win64_tables){base, &pdata, xdata, NULL}) ||
                       precedes_code || xdata->address % INFO_ALIGNMENT ||
                       start - base > INT32_MAX || xdata->address - base > INT32_MAX))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "frames can join a raw function table only if its unwind info is given, "
                        "lies after the code and has no handlers");
    output->code_rva = (uint32_t)(start - base);
    output->xdata_rva = (uint32_t)(xdata->address - base);
    bks_writer_align(&output->xdata, INFO_ALIGNMENT);
    output->last_info = output->xdata.size;
    return BKS_OK;
}

static void write_derived(const bks_region *region, const bks_function *function,
                          const bks_function_list *list, bks_win64_output *output) {
    uint32_t offset;
    const char *refusal = bks_derived_write_win64(region, function, list->derived, output, &offset);
    if (refusal)
        bks_diagnose_underived(list->options, function, offset, refusal);
}

static bks_status build(const bks_region *region, const bks_description *description,
                        const bks_function_list *list, bks_win64_output *output, bks_writer *record,
                        bks_error *error) {
    uint64_t start = bks_address(region->code.address);
    uint64_t end = start + region->code.size;
    uint64_t base = start;
    bks_section xdata = {bks_align_up(end, INFO_ALIGNMENT), 0, NULL};
    bool has_raw = description->pdata.size >= sizeof(bks_win64_entry);
    BKS_TRY(take_raw_entries(&description->pdata, &output->pdata, error));
    if (has_raw) {
        const bks_bytes *raw = &description->xdata;
        base = bks_bytes_address(&description->pdata);
        xdata = (bks_section){bks_bytes_address(raw), raw->size, raw->data};
        bks_write_bytes(&output->xdata, raw->data, raw->size);
    }
    bks_error refusal;
    bks_status room = BKS_END; /* until it is needed */
    for (size_t i = 0; i < list->count; i++) {
        const bks_function *function = &list->functions[i];
        const bks_derived_function *derived = bks_region_frames_of(list->derived, region, function);
        /* A leaf has one row, and needs no entry. */
        if (!function->frame && (!derived || (has_raw && derived->stretch_count == 1)))
            continue;
        if (room == BKS_END)
            room = make_room(&region->code, base, &xdata, output, &refusal);
        if (room != BKS_OK && function->frame)
            return bks_fail(error, room, "%s", refusal.message);
        if (room != BKS_OK)
            bks_diagnose_underived(list->options, function, 0, refusal.message);
        else if (function->frame)
            BKS_TRY(bks_frame_write_win64(region, function, output, error));
        else
            write_derived(region, function, list, output);
    }
    if (output->pdata.failed || output->xdata.failed)
        return bks_fail_no_memory(error);
    xdata = (bks_section){xdata.address, output->xdata.size, output->xdata.data};
    static const bks_memory memory = {.read = bks_os_guarded_reader};
    if (has_raw)
        BKS_TRY(bks_win64_clean(&(bks_win64_tables){base, NULL, &xdata, &memory}, start, end,
                                &output->pdata, error));
    bks_write_placed_item(record, BKS_ITEM_PDATA,
                          &(bks_bytes){output->pdata.data, output->pdata.size, base});
    bks_write_placed_item(record, BKS_ITEM_XDATA,
                          &(bks_bytes){xdata.data, xdata.size, xdata.address});
    return BKS_OK;
}

bks_status bks_describe_win64(const bks_region *region, const bks_description *description,
                              const bks_function_list *list, bks_writer *record, bks_error *error) {
    /* Code that only promises a frame pointer has not listed its epilogues. */
    bool lists_epilogues = !(description->flags & BKS_REGION_FRAME_POINTERS);
    bks_win64_output output = {.flags = lists_epilogues ? BKS_WIN64_NO_TAIL_JUMPS : 0};
    bks_status status = build(region, description, list, &output, record, error);
    bks_writer_deinit(&output.pdata);
    bks_writer_deinit(&output.xdata);
    return status;
}
