/* Builds the .eh_frame_hdr that a section came without. */
#include "base/array.h"
#include "format/dwarf/cfi.h"
#include "format/dwarf/header.h"

typedef struct index_entry {
    uint64_t start, fde;
} index_entry;

typedef struct index_header {
    uint8_t version, target_encoding, count_encoding, table_encoding;
    uint8_t target[8];
    uint32_t count;
} index_header;

bks_status bks_cfi_build_header(const bks_cfi *cfi, bks_writer *header, bks_fault *fault) {
    index_header fields = {
        BKS_EH_HEADER_VERSION, DW_EH_PE_udata8, DW_EH_PE_udata4, DW_EH_PE_udata8, {0}, 0};
    memcpy(fields.target, &cfi->section.address, sizeof fields.target);
    (void)bks_write_zeros(header, sizeof fields);

    uint64_t offset = 0;
    bks_fde fde;
    bks_status status;
    while ((status = bks_cfi_next_fde(cfi, &offset, &fde, fault)) == BKS_OK) {
        if (fde.start == fde.end)
            continue;
        const index_entry entry = {fde.start, cfi->section.address + fde.offset};
        bks_write_bytes(header, &entry, sizeof entry);
        fields.count++;
    }
    if (status != BKS_END)
        return status;
    bks_writer_patch(header, 0, &fields, sizeof fields);
    if (header->failed)
        return bks_fault_set(fault, BKS_ERROR_NO_MEMORY, "out of memory", 0);
    bks_writer entries = {.data = header->data + sizeof fields,
                          .size = header->size - sizeof fields};
    bks_sort_by_start(&entries, sizeof(index_entry));
    return BKS_OK;
}

void bks_cfi_make_header_relative(bks_writer *header) {
    header->data[offsetof(index_header, table_encoding)] |= DW_EH_PE_datarel;
}

void bks_cfi_write_linker_header(const bks_cfi *cfi, uint64_t address, bks_writer *out) {
    /* This comes first, since the section may lie in `out`. */
    bks_writer wide = {0};
    bks_fault fault;
    if (bks_cfi_build_header(cfi, &wide, &fault) == BKS_OK) {
        size_t count = (wide.size - sizeof(index_header)) / sizeof(index_entry);
        const index_entry *entries = (const index_entry *)(wide.data + sizeof(index_header));
        const bks_eh_header fields = bks_eh_header_of(cfi->section.address - address, count);
        bks_write_bytes(out, &fields, sizeof fields);
        for (size_t i = 0; i < count; i++) {
            bks_write_u32(out, (uint32_t)(entries[i].start - address));
            bks_write_u32(out, (uint32_t)(entries[i].fde - address));
        }
    } else {
        out->failed = true;
    }
    bks_writer_deinit(&wide);
}
