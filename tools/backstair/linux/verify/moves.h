/* A moving collector changes the callee-saved registers of frames that wait. This remembers the
 * last changes that were seen, so that outer frames may show them too. */
#ifndef BACKSTAIR_VERIFY_MOVES_H
#define BACKSTAIR_VERIFY_MOVES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOVES_KEPT = 256 };

typedef struct moves {
    struct {
        size_t index; /* in machine.preserved */
        uint64_t from, to;
    } ring[MOVES_KEPT];
    size_t count;
} moves;

void moves_add(moves *self, size_t index, uint64_t from, uint64_t to);

/* Whether one or more of them, in their order, lead from one value to the other. */
bool moves_explain(const moves *self, size_t index, uint64_t from, uint64_t to);

#endif
