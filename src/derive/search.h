/* A search through code in fixed space, for path.h. A run goes straight on from a node, and adds a
 * node for each place that it could branch to. Each node knows the one whose run found it, so any
 * path can be run again on a machine. Signal-safe if the memory is. */
#ifndef BKS_DERIVE_SEARCH_H
#define BKS_DERIVE_SEARCH_H

#include "derive/machine.h"
#include "derive/path.h"

enum { BKS_SEARCH_NODES = 224, BKS_SEARCH_WINDOW = 256 };

typedef struct bks_node {
    int32_t offset; /* from the search's origin */
    uint8_t parent;
    uint8_t doubts; /* the calls on the way here, which may never return */
    bool is_done;
    bool is_framed; /* from_entry.c's */
} bks_node;

typedef struct bks_search {
    const bks_code_place *place;
    uint64_t origin;
    uint64_t window_start;
    uint32_t window_size;
    int32_t steps_left;
    uint32_t count, capacity;
    bool is_partial; /* something was left out */
    bks_node *nodes;
    uint8_t window[BKS_SEARCH_WINDOW];
} bks_search;

/* `capacity` is from 1 to BKS_SEARCH_NODES. */
void bks_search_init(bks_search *s, const bks_code_place *place, uint64_t origin, bks_node *nodes,
                     uint32_t capacity);

/* Gives back the steps that have been used, so that what was found can be replayed. */
void bks_search_renew(bks_search *s);

/* Returns false if the code cannot be read or decoded, or the search is out of steps. A jump
 * through a word beside the code, as in a PLT, is given as a direct one if `follows_slots`. */
bool bks_search_decode(bks_search *s, uint64_t address, bool follows_slots, bks_effect *effect);

/* Each address gets one node. Room is kept for those that are `needed`: a run's only way on. */
void bks_search_add(bks_search *s, uint64_t address, size_t parent, unsigned doubts, bool needed);

static inline uint64_t bks_node_address(const bks_search *s, size_t node) {
    return s->origin + (uint64_t)s->nodes[node].offset;
}

/* What a machine met on its way. */
typedef struct bks_passage {
    unsigned calls;
    bks_value floor; /* the highest SP at a call */
} bks_passage;

/* Runs `m` from the origin up to the instruction at `end`, in the run of `node`. */
bool bks_search_replay(bks_search *s, size_t node, uint64_t end, bks_machine *m,
                       bks_passage *passage);

#endif
