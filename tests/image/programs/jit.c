/* What the tests compile to COFF and run as JIT code. They find lines by the marks in comments. */
#ifndef FACTOR
#define FACTOR 3
#endif

/* A walk that lacks tables must not find its way by luck. There is no memset to call. */
#define ZEROS                                                                                      \
    volatile long long zeros[8];                                                                   \
    zeros[0] = zeros[1] = zeros[2] = zeros[3] = zeros[4] = zeros[5] = zeros[6] = zeros[7] = 0

typedef struct point {
    int x, y;
} point;

typedef enum shade { LIGHT = 1, DARK = 70000 } shade;

point origin = {100, 200};
static shade current = DARK;

static inline __attribute__((always_inline)) int scaled(int value, int (*host)(int)) {
    return host(value) * FACTOR; /* scaled */
}

static __attribute__((noinline)) int inner(point *where, int (*host)(int)) {
    ZEROS;
    int total = where->x + where->y;
    total = scaled(total, host); /* inner */
    return total + (int)zeros[1];
}

int outer(int seed, int (*host)(int)) {
    ZEROS;
    point corner = {seed, 2 * seed};
    int factor = FACTOR;
    int result = inner(&corner, host); /* outer */
    current = (shade)(current + (int)zeros[2]);
    return result + factor - FACTOR + origin.x;
}
