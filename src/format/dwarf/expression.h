/* The DWARF expressions that CFI may use. Signal-safe if the callbacks are. */
#ifndef BKS_FORMAT_DWARF_EXPRESSION_H
#define BKS_FORMAT_DWARF_EXPRESSION_H

#include "base/error.h"
#include "base/memory.h"

enum { BKS_EXPRESSION_MAX_DEPTH = 64, BKS_EXPRESSION_MAX_STEPS = 4096 };

typedef struct bks_expression_host {
    const bks_memory *memory;
    const void *context;
    bks_status (*get_register)(const void *context, uint64_t number, uint64_t *value);
    uint64_t *steps; /* counts the operations that are run */
} bks_expression_host;

/* `first`, if not NULL, is pushed before the expression runs. */
bks_status bks_expression_evaluate(bks_span code, const bks_expression_host *host,
                                   const uint64_t *first, uint64_t *result, bks_fault *fault);

#endif
