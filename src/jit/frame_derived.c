#include "jit/frame_derived.h"

#include "os/self.h"

enum { WORD = 8 };

void bks_region_frames_init(bks_region_frames *frames, const bks_region *region, uint32_t flags) {
    frames->follows_chain = flags & BKS_REGION_FRAME_POINTERS;
    /* A frame pointer stays right where the code does something to the SP that is not understood.
     * But Win64's tables can reach only 240 bytes below one. */
    bks_derivation_init(&frames->derivation, &BKS_HOST_CPU,
                        BKS_DERIVE_JIT | (frames->follows_chain ? BKS_DERIVE_ONLY_CHAINS : 0U) |
                            (BKS_HOST_IS_WINDOWS ? 0U : BKS_DERIVE_PREFER_FRAME_POINTER));
    /* A region that was copied from the caller's may no longer say where it was written. */
    const bks_block *code = &region->code;
    const void *bytes = code->write ? code->write : code->address;
    void *copy = bks_write_space(&frames->code, code->size);
    if (copy && bks_os_guarded_read(bks_address(bytes), copy, code->size) != BKS_OK)
        frames->code.size = 0;
}

void bks_region_frames_add(bks_region_frames *frames, const bks_region *region,
                           const bks_function *function) {
    const uint8_t *code = frames->code.size ? frames->code.data + function->offset : NULL;
    bks_derivation_add(&frames->derivation, bks_address(region->code.address) + function->offset,
                       (bks_span){code, function->size});
}

void bks_region_frames_deinit(bks_region_frames *frames) {
    bks_derivation_deinit(&frames->derivation);
    bks_writer_deinit(&frames->code);
}

const bks_derived_function *bks_region_frames_of(const bks_region_frames *frames,
                                                 const bks_region *region,
                                                 const bks_function *function) {
    return bks_derived_holding(&frames->derivation,
                               bks_address(region->code.address) + function->offset);
}

void bks_region_chain_row(const bks_cpu *cpu, bks_row *row) {
    uint64_t end = row->end;
    bks_row_init(row, cpu, row->start);
    row->end = end;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, 2 * WORD);
    bks_row_save_at_cfa(row, cpu->fp, -2 * WORD);
    bks_row_save_at_cfa(row, cpu->return_slot, -WORD);
}

/* Writes the rows from stretch `first` on, as far as there are any. Returns the next stretch. */
static size_t write_run(const bks_derivation *d, const bks_derived_function *function, size_t first,
                        bks_eh_writer *writer) {
    bks_fde fde = {0};
    bks_row row;
    size_t end = first;
    for (; end < function->stretch_count && bks_derived_row(d, function, end, &row); end++) {
        fde.start = end == first ? row.start : fde.start;
        fde.end = row.end;
        fde.cie.signs_with_b_key |= (row.flags & BKS_ROW_B_KEY) != 0;
    }
    if (end == first)
        return first;
    bks_row_writer rows;
    bks_eh_begin_rows(&rows, writer, d->cpu, &fde);
    for (size_t i = first; i < end && bks_derived_row(d, function, i, &row); i++)
        bks_eh_write_row(&rows, &row);
    bks_eh_end_fde(writer);
    return end;
}

size_t bks_write_derived_fdes(const bks_region_frames *frames, bks_eh_writer *writer) {
    size_t count = 0;
    BKS_FOR_EACH (const bks_derived_function, function, frames->derivation.functions) {
        for (size_t i = 0, next; i < function->stretch_count; i = next + 1) {
            next = write_run(&frames->derivation, function, i, writer);
            count += next > i;
        }
    }
    return count;
}

size_t bks_write_chain_fdes(const bks_region_frames *frames, bks_eh_writer *writer) {
    const bks_derivation *d = &frames->derivation;
    size_t count = 0;
    BKS_FOR_EACH (const bks_derived_function, function, d->functions) {
        for (size_t i = 0; i < function->stretch_count; i++) {
            bks_row row;
            if (bks_derived_row(d, function, i, &row))
                continue;
            bks_row_writer rows;
            bks_region_chain_row(d->cpu, &row);
            bks_eh_begin_rows(&rows, writer, d->cpu,
                              &(bks_fde){.start = row.start, .end = row.end});
            bks_eh_write_row(&rows, &row);
            bks_eh_end_fde(writer);
            count++;
        }
    }
    return count;
}
