/* A region's unwind tables. Raw ones are checked now, since libgcc aborts on a bad one later. */
#include "format/dwarf/cfi.h"
#include "jit/describe.h"
#include "jit/publisher.h"
#include "os/self.h"

/* A scan of this many FDEs is as quick as a search. */
enum { UNINDEXED_FDES = 4 };

static bks_status read_self(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context;
    return bks_os_guarded_read(address, buffer, length);
}

static bks_status fail_cfi(bks_status status, const bks_fault *fault, bks_error *error) {
    return bks_fail_at(error, status, fault->where, "broken .eh_frame: %s", fault->what);
}

static bks_status check_fdes(const bks_cfi *cfi, const bks_block *code, size_t *count,
                             bks_error *error) {
    uint64_t offset = 0;
    bks_fde fde;
    bks_fault fault;
    bks_status status;
    for (*count = 0; (status = bks_cfi_next_fde(cfi, &offset, &fde, &fault)) == BKS_OK; ++*count) {
        status = bks_cfi_check(cfi, &fde, &fault);
        if (status != BKS_OK)
            break;
        if (fde.end > fde.start &&
            !bks_fits(fde.start - bks_address(code->address), fde.end - fde.start, code->size))
            return bks_fail_at(error, BKS_ERROR_ARGUMENT, fde.offset,
                               "the region's code does not hold 0x%" PRIx64 "-0x%" PRIx64
                               ", which .eh_frame describes",
                               fde.start, fde.end);
    }
    return status == BKS_END ? BKS_OK : fail_cfi(status, &fault, error);
}

static void report_uncovered(const bks_jit_options *options, const bks_region *region,
                             const bks_description *description, const bks_cfi *cfi,
                             const bks_section *header) {
    if (!options->diagnostic || (description->flags & BKS_REGION_FRAME_POINTERS) ||
        description->pdata.size)
        return;
    const bks_function whole = {description->name, 0, (uint32_t)region->code.size, NULL};
    bool is_one = !description->function_count && !description->object.size;
    const bks_function *functions = is_one ? &whole : description->functions;
    for (size_t i = 0; i < description->function_count + is_one; i++) {
        uint64_t start = bks_address(region->code.address) + functions[i].offset;
        bks_fde fde;
        bks_fault fault;
        if (functions[i].size && bks_cfi_find_fde(cfi, header, start, &fde, &fault) != BKS_OK)
            bks_diagnose(options, "function %s has no unwind table, so traces will stop in it",
                         functions[i].name ? functions[i].name : "without a name");
    }
}

bks_status bks_describe_tables(const bks_jit_options *options, const bks_region *region,
                               const bks_description *description, bks_writer *record,
                               bks_error *error) {
    static const bks_memory memory = {.read = read_self};
    const bks_bytes *raw = &description->eh_frame;
    const bks_cfi cfi = {
        .cpu = &BKS_HOST_CPU,
        .memory = &memory,
        .section = {raw->address ? raw->address : bks_address(raw->data), raw->size, raw->data}};
    size_t count;
    BKS_TRY(check_fdes(&cfi, &region->code, &count, error));

    bks_writer index = {0};
    bks_fault fault = {0};
    bks_status status =
        count > UNINDEXED_FDES ? bks_cfi_build_header(&cfi, &index, &fault) : BKS_OK;
    if (status == BKS_OK) {
        bks_write_placed_item(record, BKS_ITEM_EH_FRAME, raw);
        bks_write_placed_item(record, BKS_ITEM_EH_FRAME_HDR,
                              &(bks_bytes){index.data, index.size, cfi.section.address});
        bks_write_placed_item(record, BKS_ITEM_PDATA, &description->pdata);
        bks_write_placed_item(record, BKS_ITEM_XDATA, &description->xdata);
        report_uncovered(options, region, description, &cfi,
                         &(bks_section){0, index.size, index.data});
    }
    bks_writer_deinit(&index);
    return status == BKS_OK ? status : bks_fail(error, status, "%s", fault.what);
}
