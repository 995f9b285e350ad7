/* A binary tree over the bitmap's words records the free runs below each node. */
#include "jit/space.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/compiler.h"

enum { WORD = 64 };

/* Each is the node's length less a free run's, so that zeroed memory describes empty space and the
 * parts of the tree that are never used are never touched. */
typedef struct bks_space_summary {
    uint32_t head, tail, longest;
} summary;

bool bks_space_init(bks_space *space, size_t units) {
    space->words = units / WORD;
    space->used = calloc(space->words, sizeof *space->used + 2 * sizeof *space->tree);
    space->tree = space->used ? (summary *)(space->used + space->words) : NULL;
    return space->used != NULL;
}

void bks_space_deinit(bks_space *space) { free(space->used); }

static summary summarize_word(uint64_t used) {
    if (!used)
        return (summary){0, 0, 0};
    unsigned longest = 0;
    for (uint64_t left = ~used; left;) {
        left >>= bks_lowest_bit(left);
        unsigned run = bks_lowest_bit(~left);
        longest = run > longest ? run : longest;
        left >>= run;
    }
    return (summary){WORD - bks_lowest_bit(used), bks_highest_bit(used) + 1, WORD - longest};
}

static summary combine(summary left, summary right, uint32_t half) {
    uint32_t longest = half + (left.longest < right.longest ? left.longest : right.longest);
    uint32_t across = left.tail + right.head;
    return (summary){left.head ? half + left.head : right.head,
                     right.tail ? half + right.tail : left.tail,
                     across < longest ? across : longest};
}

/* The bits of `word` that [start, end) covers. */
static uint64_t bits_of(size_t word, size_t start, size_t end) {
    uint64_t bits = start > word * WORD ? UINT64_MAX << (start % WORD) : UINT64_MAX;
    return end < (word + 1) * WORD ? bits & (BKS_BIT(end % WORD) - 1) : bits;
}

void bks_space_mark(bks_space *space, size_t start, size_t count, bool used) {
    if (!count)
        return;
    size_t first = start / WORD;
    size_t last = (start + count - 1) / WORD;
    for (size_t word = first; word <= last; word++) {
        uint64_t bits = bits_of(word, start, start + count);
        space->used[word] = used ? space->used[word] | bits : space->used[word] & ~bits;
        space->tree[space->words + word] = summarize_word(space->used[word]);
    }
    first += space->words;
    last += space->words;
    for (uint32_t half = WORD; first > 1; half *= 2) {
        first /= 2;
        last /= 2;
        for (size_t node = first; node <= last; node++)
            space->tree[node] = combine(space->tree[2 * node], space->tree[2 * node + 1], half);
    }
}

bool bks_space_is_free(const bks_space *space, size_t start, size_t count) {
    if (!bks_fits(start, count, space->words * WORD))
        return false;
    for (size_t word = start / WORD; word * WORD < start + count; word++)
        if (space->used[word] & bits_of(word, start, start + count))
            return false;
    return true;
}

static bool find_run(const bks_space *space, size_t count, size_t *start) {
    const summary *tree = space->tree;
    size_t length = space->words * WORD;
    if (length - tree[1].longest < count)
        return false;
    size_t node = 1;
    for (*start = 0; node < space->words;) {
        length /= 2;
        node *= 2;
        if (length - tree[node].longest >= count)
            continue;
        if (2 * length - tree[node].tail - tree[node + 1].head >= count) {
            *start += tree[node].tail;
            return true;
        }
        *start += length;
        node++;
    }
    uint64_t starts = ~space->used[node - space->words];
    for (size_t i = 1; i < count; i++)
        starts &= starts >> 1;
    *start += bks_lowest_bit(starts);
    return true;
}

bool bks_space_find(const bks_space *space, size_t count, size_t alignment, size_t *start) {
    /* The first run often serves once it is aligned. A longer one always does. */
    if (!find_run(space, count, start))
        return false;
    if (!bks_space_is_free(space, bks_align_up(*start, alignment), count) &&
        !find_run(space, count + alignment - 1, start))
        return false;
    *start = bks_align_up(*start, alignment);
    return true;
}

size_t bks_space_extent(const bks_space *space) { return space->tree[1].tail; }
