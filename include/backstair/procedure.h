/* What a target's DWARF unwind tables say of a function as a whole. */
#ifndef BACKSTAIR_PROCEDURE_H
#define BACKSTAIR_PROCEDURE_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

typedef struct bks_procedure {
    size_t size;
    uint64_t start, end;    /* the function, or the part of one, that the FDE covers */
    uint64_t row_end;       /* the same rules hold from the address asked for up to here */
    uint64_t personality;   /* or 0 */
    uint64_t language_data; /* the LSDA, or 0 */
    uint64_t entry;         /* where the target's memory holds the FDE; 0 in .debug_frame */
    bool jit;
} bks_procedure;

/* Describes the FDE that covers `address`; for a return address, pass one less. Set procedure->size
 * first. Returns BKS_ERROR_NOT_FOUND if there is none, as in code with Win64 or ORC tables.
 * Exclusive, but signal-safe on bks_target_self(). */
BKS_API bks_status bks_target_find_procedure(bks_target *target, uint64_t address,
                                             bks_procedure *procedure);

BKS_END_DECLS
#endif
