/* Sees that a linked list loops, without memory (Brent's method). Signal-safe. */
#ifndef BKS_BASE_LOOP_H
#define BKS_BASE_LOOP_H

#include <stdbool.h>
#include <stdint.h>

/* Start from {0}. */
typedef struct bks_loop_check {
    uint64_t mark, count;
} bks_loop_check;

/* Call it with each node's address. A loop is seen before it has been gone round three times. */
static inline bool bks_list_loops(bks_loop_check *check, uint64_t node) {
    if (check->count && node == check->mark)
        return true;
    check->count++;
    if (!(check->count & (check->count - 1)))
        check->mark = node;
    return false;
}

#endif
