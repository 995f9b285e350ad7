/* A binary tree over the bitmap's words records the free runs below each node. */
#include "jit/vacancy.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/compiler.h"

enum { WORD = 64 };

/* Each is the node's length less a free run's, so that zeroed memory describes empty space and the
 * parts of the tree that are never used are never touched. */
typedef struct bks_vacancy_summary {
    uint32_t head, tail, longest;
} summary;

bool bks_vacancy_init(bks_vacancy *space, size_t units) {
    space->words = units / WORD;
    space->used = calloc(space->words, sizeof *space->used + 2 * sizeof *space->tree);
    space->tree = space->used ? (summary *)(space->used + space->words) : NULL;
    return space->used != NULL;
}

void bks_vacancy_deinit(bks_vacancy *space) { free(space->used); }

/* Doubles the length while a run is that long, then bisects. `bits` is neither 0 nor all ones. */
static unsigned longest_run(uint64_t bits) {
    unsigned length = 1;
    for (; length < WORD / 2 && (bits & bits >> length); length *= 2)
        bits &= bits >> length;
    for (unsigned step = length / 2; step; step /= 2) {
        uint64_t longer = bits & bits >> step;
        length += longer ? step : 0;
        bits = longer ? longer : bits;
    }
    return length;
}

static summary summarize_word(uint64_t used) {
    if (!used)
        return (summary){0, 0, 0};
    if (used == UINT64_MAX)
        return (summary){WORD, WORD, WORD};
    unsigned longest = longest_run(~used);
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

void bks_vacancy_mark(bks_vacancy *space, size_t start, size_t count, bool used) {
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
    bool changed = true;
    for (uint32_t half = WORD; first > 1 && changed; half *= 2) {
        first /= 2;
        last /= 2;
        changed = false;
        for (summary *node = space->tree + first; node <= space->tree + last; node++) {
            const summary *left = node + (node - space->tree);
            summary now = combine(left[0], left[1], half);
            changed |=
                now.head != node->head || now.tail != node->tail || now.longest != node->longest;
            *node = now;
        }
    }
}

bool bks_vacancy_is_free(const bks_vacancy *space, size_t start, size_t count) {
    if (!bks_fits(start, count, space->words * WORD))
        return false;
    for (size_t word = start / WORD; word * WORD < start + count; word++)
        if (space->used[word] & bits_of(word, start, start + count))
            return false;
    return true;
}

static bool find_run(const bks_vacancy *space, size_t count, size_t *start) {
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

bool bks_vacancy_find(const bks_vacancy *space, size_t count, size_t alignment, size_t *start) {
    /* The first run often serves once it is aligned. A longer one always does. */
    if (!find_run(space, count, start))
        return false;
    if (!bks_vacancy_is_free(space, bks_align_up(*start, alignment), count) &&
        !find_run(space, count + alignment - 1, start))
        return false;
    *start = bks_align_up(*start, alignment);
    return true;
}
