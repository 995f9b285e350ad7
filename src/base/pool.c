#include "base/pool.h"

#include <stdlib.h>

#include "base/arithmetic.h"

enum {
    STEP = 8,
    LARGEST = 512,
    /* Below this many live objects of a size, each is a malloc() that sanitizers can watch. */
    FEW = 1024,
    SMALLEST_SLAB = 1 << 16,
    LARGEST_SLAB = 1 << 24
};

typedef struct slab {
    struct slab *next, **link; /* in the list of those with room; the link is NULL if full */
    struct cell *vacant;
    uint8_t *fresh, *end;
    size_t live, cell_size;
} slab;

/* What precedes an object. A lone one's holds its size, which no slab's address is as low as. */
typedef struct cell {
    union {
        slab *home;
        size_t lone_size;
        struct cell *next_vacant;
    };
} cell;

/* The last is for all that are too large for a slab. */
static struct size_class {
    slab *with_room;
    size_t live;
} classes[LARGEST / STEP + 2];

static void enlist(slab *s) {
    s->link = &classes[s->cell_size / STEP].with_room;
    s->next = *s->link;
    if (s->next)
        s->next->link = &s->next;
    *s->link = s;
}

static void delist(slab *s) {
    *s->link = s->next;
    if (s->next)
        s->next->link = s->link;
    s->link = NULL;
}

static void add_slab(size_t cell_size, void (*advise)(void *slab, size_t size)) {
    size_t size = classes[cell_size / STEP].live * cell_size;
    size = bks_min(bks_max(size, SMALLEST_SLAB), LARGEST_SLAB);
    slab *s = malloc(size);
    if (!s)
        return;
    advise(s, size);
    *s = (slab){.fresh = (uint8_t *)(s + 1), .end = (uint8_t *)s + size, .cell_size = cell_size};
    enlist(s);
}

static bool is_full(const slab *s) {
    return !s->vacant && (size_t)(s->end - s->fresh) < s->cell_size;
}

static cell *take(slab *s) {
    cell *c = s->vacant;
    if (c) {
        s->vacant = c->next_vacant;
    } else {
        c = (cell *)s->fresh;
        s->fresh += s->cell_size;
    }
    c->home = s;
    s->live++;
    if (is_full(s))
        delist(s);
    return c;
}

void *bks_pool_allocate(size_t size, void (*advise)(void *slab, size_t size)) {
    size_t cell_size = sizeof(cell) + bks_align_up(size, STEP);
    size_t counted = bks_min(cell_size, LARGEST + STEP);
    struct size_class *sized = &classes[counted / STEP];
    if (!sized->with_room && sized->live >= FEW && cell_size <= LARGEST)
        add_slab(cell_size, advise);
    cell *c = sized->with_room ? take(sized->with_room) : NULL;
    if (!c) {
        c = malloc(cell_size);
        if (!c)
            return NULL;
        c->lone_size = counted;
    }
    sized->live++;
    return c + 1;
}

void bks_pool_free(void *object) {
    if (!object)
        return;
    cell *c = (cell *)object - 1;
    if (c->lone_size <= LARGEST + STEP) {
        classes[c->lone_size / STEP].live--;
        free(c);
        return;
    }
    slab *s = c->home;
    classes[s->cell_size / STEP].live--;
    c->next_vacant = s->vacant;
    s->vacant = c;
    if (!s->link)
        enlist(s);
    if (--s->live == 0) {
        delist(s);
        free(s);
    }
}
