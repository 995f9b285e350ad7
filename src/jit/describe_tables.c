/* A region's unwind tables. Raw ones are checked now, since libgcc aborts on a bad one later. They
 * are rewritten with absolute pointers, so that any reader can be handed the record's own bytes. */
#include <stdlib.h>

#include "base/array.h"
#include "format/win64/layout.h"
#include "jit/describe.h"
#include "jit/frame.h"
#include "jit/frame_derived.h"
#include "jit/publisher.h"
#include "os/self.h"

/* A scan of this many FDEs is as quick as a search. */
enum { UNINDEXED_FDES = 4 };

typedef struct range {
    uint64_t start, end;
} range;

typedef struct tables {
    const bks_region *region;
    const bks_description *description;
    uint64_t start;
    bks_function *functions; /* sorted, disjoint and not empty */
    size_t count;
    bks_function only;
    bks_writer frames;
    bks_eh_writer writer;
    bks_writer covered; /* ranges */
    size_t fde_count;
    bks_region_frames derived;
} tables;

/* Of the names for one function, one with a frame comes first. */
static int by_offset(const void *a, const void *b) {
    const bks_function *left = a;
    const bks_function *right = b;
    int order = bks_compare(left->offset, right->offset);
    return order ? order : bks_compare(!left->frame, !right->frame);
}

/* bks_describe_names() has seen that they fit, and that those which overlap are aliases. */
static bks_status list_functions(tables *t, bks_error *error) {
    const bks_description *d = t->description;
    t->only = (bks_function){d->name, 0, (uint32_t)t->region->code.size, d->frame};
    t->functions = d->function_count ? calloc(d->function_count, sizeof *t->functions) : &t->only;
    if (!t->functions)
        return bks_fail_no_memory(error);
    t->count = !d->function_count;
    if (d->function_count) {
        memcpy(t->functions, d->functions, d->function_count * sizeof *t->functions);
        qsort(t->functions, d->function_count, sizeof *t->functions, by_offset);
    }
    for (size_t i = 0; i < d->function_count; i++) {
        bks_function function = t->functions[i];
        function.frame = function.frame ? function.frame : d->frame;
        if (function.size && (!t->count || function.offset != t->functions[t->count - 1].offset))
            t->functions[t->count++] = function;
    }
    for (size_t i = 0; i < t->count; i++)
        if (t->functions[i].frame)
            BKS_TRY(bks_frame_check_size(t->functions[i].frame, &t->functions[i], error));
    return BKS_OK;
}

static void cover(tables *t, uint64_t start, uint64_t end) {
    bks_write_bytes(&t->covered, &(range){start, end}, sizeof(range));
    t->fde_count++;
}

static bks_status copy_raw(tables *t, bks_error *error) {
    static const bks_memory memory = {.read = bks_os_guarded_reader};
    const bks_bytes *raw = &t->description->eh_frame;
    const bks_cfi cfi = {.cpu = &BKS_HOST_CPU,
                         .memory = &memory,
                         .section = {bks_bytes_address(raw), raw->size, raw->data}};
    uint64_t offset = 0;
    bks_fde fde;
    bks_fault fault;
    bks_status status;
    while ((status = bks_cfi_next_fde(&cfi, &offset, &fde, &fault)) == BKS_OK &&
           (status = bks_cfi_check(&cfi, &fde, &fault)) == BKS_OK) {
        if (fde.end == fde.start)
            continue;
        if (!bks_fits(fde.start - t->start, fde.end - fde.start, t->region->code.size))
            return bks_fail_at(error, BKS_ERROR_ARGUMENT, fde.offset,
                               "the region's code does not hold 0x%" PRIx64 "-0x%" PRIx64
                               ", which .eh_frame describes",
                               fde.start, fde.end);
        bks_eh_copy_fde(&t->writer, &cfi, &fde);
        cover(t, fde.start, fde.end);
    }
    return status == BKS_END
               ? BKS_OK
               : bks_fail_at(error, status, fault.where, "broken .eh_frame: %s", fault.what);
}

static bks_status add_frames(tables *t, bks_error *error) {
    for (const bks_function *f = t->functions; f < t->functions + t->count; f++) {
        if (f->frame) {
            if (!BKS_HOST_IS_WINDOWS)
                bks_frame_write_fde(f->frame, t->start + f->offset, f->size, &t->writer);
            cover(t, t->start + f->offset, t->start + f->offset + f->size);
        }
    }
    bks_sort_by_start(&t->covered, sizeof(range));
    const range *all = BKS_ITEMS(t->covered, range);
    for (size_t i = 1; i < BKS_ITEM_COUNT(t->covered, range); i++)
        if (all[i].start < all[i - 1].end)
            return bks_fail(error, BKS_ERROR_OVERLAP,
                            "two unwind tables describe the code at offset %" PRIu64,
                            all[i].start - t->start);
    return t->covered.failed ? bks_fail_no_memory(error) : BKS_OK;
}

/* Indexes the FDEs that have been written so far. */
static bks_status write_index(const tables *t, uint32_t kind, bks_writer *record,
                              bks_error *error) {
    if (t->frames.failed)
        return bks_fail_no_memory(error);
    const bks_cfi cfi = {.cpu = &BKS_HOST_CPU,
                         .section = {t->start, t->frames.size, t->frames.data}};
    bks_writer index = {0};
    bks_fault fault = {0};
    bks_status status = bks_cfi_build_header(&cfi, &index, &fault);
    bks_write_placed_item(record, kind, &(bks_bytes){index.data, index.size, t->start});
    bks_writer_deinit(&index);
    return status == BKS_OK ? status : bks_fail(error, status, "%s", fault.what);
}

static bks_status write_eh_frame(tables *t, bks_writer *record, bks_error *error) {
    size_t size = t->frames.size;
    bks_eh_finish(&t->writer);
    if (t->frames.failed)
        return bks_fail_no_memory(error);
    bks_write_placed_item(record, BKS_ITEM_EH_FRAME,
                          &(bks_bytes){t->frames.data, t->frames.size, t->start});
    t->frames.size = size; /* the chain's FDEs may follow */
    if (t->fde_count <= UNINDEXED_FDES || !size)
        return BKS_OK;
    return write_index(t, BKS_ITEM_EH_FRAME_HDR, record, error);
}

/* Other unwinders do not follow frame pointers, so they are given a table that does. */
static bks_status write_chain_frame(tables *t, bks_writer *record, bks_error *error) {
    size_t count = 0;
    if (!(t->description->flags & BKS_REGION_DERIVE_FRAMES))
        count = bks_write_derived_fdes(&t->derived, &t->writer);
    if (count)
        BKS_TRY(write_index(t, BKS_ITEM_CHAIN_INDEX, record, error));
    if (count + bks_write_chain_fdes(&t->derived, &t->writer)) {
        bks_eh_finish(&t->writer);
        bks_write_item(record, BKS_ITEM_CHAIN_FRAME, bks_writer_span(&t->frames));
    }
    return t->frames.failed ? bks_fail_no_memory(error) : BKS_OK;
}

void bks_diagnose_underived(const bks_jit_options *options, const bks_function *function,
                            uint32_t offset, const char *problem) {
    bks_diagnose(options,
                 "the frame of function %s cannot be derived at offset %" PRIu32
                 ", so traces will stop there: %s",
                 function->name ? function->name : "without a name", offset, problem);
}

static bks_status cover_raw_entries(tables *t, bks_error *error) {
    const bks_bytes *raw = &t->description->pdata;
    uint64_t base = bks_bytes_address(raw);
    bks_win64_entry entry;
    for (size_t at = 0; bks_span_copy((bks_span){raw->data, raw->size}, at, &entry, sizeof entry);
         at += sizeof entry)
        bks_write_bytes(&t->covered, &(range){base + entry.begin, base + entry.end}, sizeof(range));
    bks_sort_by_start(&t->covered, sizeof(range));
    return t->covered.failed ? bks_fail_no_memory(error) : BKS_OK;
}

/* Functions that no table touches get one from their code, or else are reported. */
static bks_status serve_uncovered(tables *t, const bks_jit_options *options, bks_error *error) {
    const bks_description *d = t->description;
    /* In a compiler's function table, only a leaf goes without an entry as a rule. */
    if (d->pdata.size && !(BKS_HOST_IS_WINDOWS && (d->flags & BKS_REGION_DERIVE_FRAMES)))
        return BKS_OK;
    BKS_TRY(cover_raw_entries(t, error));
    const range *all = BKS_ITEMS(t->covered, range);
    size_t count = BKS_ITEM_COUNT(t->covered, range);
    size_t next = 0;
    bool derives = d->flags & (BKS_REGION_FRAME_POINTERS | BKS_REGION_DERIVE_FRAMES);
    for (bks_function *f = t->functions; f < t->functions + t->count; f++) {
        uint64_t start = t->start + f->offset;
        while (next < count && all[next].end <= start)
            next++;
        if (next < count && all[next].start < start + f->size)
            continue;
        if (derives && !t->derived.derivation.cpu)
            bks_region_frames_init(&t->derived, t->region, d->flags);
        if (derives)
            bks_region_frames_add(&t->derived, t->region, f);
        else if (d->function_count || !d->object.size)
            bks_diagnose(options, "function %s has no unwind table, so traces will stop in it",
                         f->name ? f->name : "without a name");
    }
    if (!t->derived.derivation.cpu)
        return BKS_OK;
    if (t->derived.code.failed || !bks_derivation_run(&t->derived.derivation))
        return bks_fail_no_memory(error);
    for (bks_function *f = t->functions; f < t->functions + t->count; f++) {
        const bks_derived_function *derived = bks_region_frames_of(&t->derived, t->region, f);
        if (derived && derived->problem && !t->derived.follows_chain)
            bks_diagnose_underived(options, f, derived->problem_offset, derived->problem);
    }
    return BKS_OK;
}

static bks_status write_tables(tables *t, const bks_jit_options *options, bks_writer *record,
                               bks_error *error) {
    BKS_TRY(list_functions(t, error));
    BKS_TRY(copy_raw(t, error));
    BKS_TRY(add_frames(t, error));
    BKS_TRY(serve_uncovered(t, options, error));
    if (!BKS_HOST_IS_WINDOWS && (t->description->flags & BKS_REGION_DERIVE_FRAMES))
        t->fde_count += bks_write_derived_fdes(&t->derived, &t->writer);
    BKS_TRY(write_eh_frame(t, record, error));
    if (BKS_HOST_IS_WINDOWS) {
        const bks_function_list list = {t->functions, t->count, &t->derived, options};
        return bks_describe_win64(t->region, t->description, &list, record, error);
    }
    bks_write_placed_item(record, BKS_ITEM_PDATA, &t->description->pdata);
    bks_write_placed_item(record, BKS_ITEM_XDATA, &t->description->xdata);
    return t->derived.follows_chain ? write_chain_frame(t, record, error) : BKS_OK;
}

bks_status bks_describe_tables(const bks_jit_options *options, const bks_region *region,
                               const bks_description *description, bks_writer *record,
                               bks_error *error) {
    tables t = {.region = region,
                .description = description,
                .start = bks_address(region->code.address),
                .writer.out = &t.frames};
    bks_status status = write_tables(&t, options, record, error);
    if (t.functions != &t.only)
        free(t.functions);
    bks_writer_deinit(&t.frames);
    bks_writer_deinit(&t.covered);
    bks_region_frames_deinit(&t.derived);
    return status;
}
