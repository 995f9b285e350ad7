/* The form of .eh_frame_hdr that linkers write: these fields, and then an entry for each FDE in
 * order of start. */
#ifndef BKS_FORMAT_DWARF_HEADER_H
#define BKS_FORMAT_DWARF_HEADER_H

#include <stddef.h>
#include <stdint.h>

#include "format/dwarf/constants.h"

typedef struct bks_eh_header {
    uint8_t version, target_encoding, count_encoding, table_encoding;
    int32_t target; /* from this field to .eh_frame */
    uint32_t count;
} bks_eh_header;

/* Both count from the header. */
typedef struct bks_eh_header_entry {
    int32_t start, fde;
} bks_eh_header_entry;

enum {
    BKS_EH_HEADER_VERSION = 1,
    BKS_EH_TARGET_ENCODING = DW_EH_PE_pcrel | DW_EH_PE_sdata4,
    BKS_EH_COUNT_ENCODING = DW_EH_PE_udata4,
    BKS_EH_TABLE_ENCODING = DW_EH_PE_datarel | DW_EH_PE_sdata4
};

/* `distance` is from the header to .eh_frame. */
static inline bks_eh_header bks_eh_header_of(uint64_t distance, size_t count) {
    return (bks_eh_header){.version = BKS_EH_HEADER_VERSION,
                           .target_encoding = BKS_EH_TARGET_ENCODING,
                           .count_encoding = BKS_EH_COUNT_ENCODING,
                           .table_encoding = BKS_EH_TABLE_ENCODING,
                           .target = (int32_t)(distance - offsetof(bks_eh_header, target)),
                           .count = (uint32_t)count};
}

#endif
