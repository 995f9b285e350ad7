/* Itanium's unwind table: a sorted array of functions, each with a block of records. */
#ifndef BKS_FORMAT_IA64_IA64_H
#define BKS_FORMAT_IA64_IA64_H

#include "arch/ia64.h"
#include "arch/row.h"
#include "base/error.h"

typedef struct bks_ia64_entry {
    uint64_t start, end;
    uint64_t info;    /* the offset of its block in the segment */
    bks_span records; /* once they are loaded */
    uint64_t records_address;
} bks_ia64_entry;

size_t bks_ia64_entry_count(const bks_module *module);
bks_status bks_ia64_entry_at(const bks_module *module, const bks_memory *memory, size_t index,
                             bks_ia64_entry *entry, bks_fault *fault);

/* Where no entry covers `ip`, this gives BKS_ERROR_NOT_FOUND, and an entry without records that
 * spans the gap. Such code is a leaf. */
bks_status bks_ia64_find_entry(const bks_module *module, const bks_memory *memory, uint64_t ip,
                               bks_ia64_entry *entry, bks_fault *fault);

/* The records last as a view of `memory` does. */
bks_status bks_ia64_load_records(const bks_module *module, const bks_memory *memory,
                                 bks_ia64_entry *entry, bks_fault *fault);

/* What an ABI record says of a frame. */
typedef enum bks_ia64_marker {
    BKS_IA64_CALLED,
    BKS_IA64_SIGNAL,      /* the caller's registers are in a struct sigcontext */
    BKS_IA64_INTERRUPTION /* in a struct pt_regs */
} bks_ia64_marker;

/* What a row has no room for. */
typedef struct bks_ia64_remarks {
    bks_ia64_marker marker;
    /* The slots whose rules hold only if a prologue saves registers in the order of their numbers.
     * The format demands that, but gcc's scheduler reorders them. */
    uint64_t unsure;
    /* Where the prologue in hand saves rp and ar.pfs, if it does not say when. Else undefined. */
    bks_rule untimed_ip, untimed_cfm;
} bks_ia64_remarks;

/* The row at an IP within the entry. Its CFA is the previous SP, and the rules for the IP and the
 * CFM tell where rp and ar.pfs are. Its sources may be general registers, which the evaluator does
 * not know. `predicates` is NULL if they are lost. */
bks_status bks_ia64_row(const bks_ia64_entry *entry, uint64_t ip, const uint64_t *predicates,
                        bks_row *row, bks_ia64_remarks *remarks, bks_fault *fault);

#endif
