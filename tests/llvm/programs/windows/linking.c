/* In place of outer.c: each kind of thing that a loader must place or relocate. It returns 0, or
 * the line of the first that is wrong. tests/object runs it too. */
#include "../../wine/trail.h"

#define EXPECT(condition)                                                                          \
    if (!(condition))                                                                              \
    return __LINE__

/* From the host, but for the last. */
int inner(trail *t);
int twice(int value);
__declspec(dllimport) extern int imported;
__attribute__((weak)) int absent(void);

volatile int seven = 7;
volatile double half = 0.5;
int zeroed[5000];
__attribute__((common)) volatile int shared[3];
__declspec(selectany) volatile int in_comdat_data = 11;
static _Alignas(256) volatile char aligned[3] = {1, 2, 3};
static const char *const words[] = {"zero", "one", "two"};
int (*volatile far_function)(int) = twice;
int *volatile last_zero = &zeroed[4999];

__attribute__((weak)) int weakly_defined(int value) { return value + 100; }
__attribute__((noinline)) int tail_call(int value) { return twice(value); }
__attribute__((noinline, minsize)) int tail_call_if(int value) { return value ? twice(value) : 5; }

__attribute__((noinline)) inline int by_table(int value) {
    switch (value) {
    case 3:
        return twice(1) + 1;
    case 4:
        return twice(2) * 5;
    case 5:
        return seven - 2;
    case 6:
        return twice(seven) - 9;
    case 7:
        return twice(20) ^ 2;
    default:
        return -1;
    }
}

int outer(trail *t) {
    ENTER(t);
    volatile char pages[20000]; /* for __chkstk */
    pages[seven] = 1;
    EXPECT(twice(seven) == 14 && tail_call(seven) == 14 && tail_call_if(seven) == 14);
    EXPECT(far_function(seven) == 14 && imported == 1234 && !absent);
    EXPECT(half * 3.25 == 1.625 && words[seven - 5][1] == 'w');
    EXPECT(by_table(seven) == 42 && by_table(seven - 3) == 20 && weakly_defined(seven) == 107);
    EXPECT(!*last_zero && last_zero - zeroed == 4999 && !shared[2] && in_comdat_data == 11);
    volatile unsigned long long address = (unsigned long long)aligned;
    EXPECT(address % 256 == 0 && aligned[2] == 3);
    shared[2] = 1000; /* an operand follows the distance */
    seven = 8;
    EXPECT(shared[seven - 6] == 1000);
    return inner(t) + (int)zeros[0] + pages[7] - 1;
}
