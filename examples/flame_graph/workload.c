/* Something to sample: JIT code that inlines, recurses and is called back by the C library. It runs
 * until it is killed. docs/command.md has the commands that draw its flame graph. */
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noinline))

enum { COUNT = 20000 };

static unsigned numbers[COUNT];
static volatile unsigned result;

static unsigned collatz_steps(unsigned long long n) {
    unsigned steps = 0;
    for (; n > 1; steps++)
        n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

KEPT static void fill(void) {
    for (unsigned i = 0; i < COUNT; i++)
        numbers[i] = collatz_steps(i + result % 2);
}

static unsigned digit_sum(unsigned n) {
    unsigned sum = 0;
    for (; n; n /= 10)
        sum += n % 10;
    return sum;
}

static int by_digit_sum(const void *a, const void *b) {
    return (int)digit_sum(*(const unsigned *)a) - (int)digit_sum(*(const unsigned *)b);
}

KEPT static void sort(void) { qsort(numbers, COUNT, sizeof *numbers, by_digit_sum); }

KEPT static void format(void) {
    char text[32];
    for (unsigned i = 0; i < COUNT; i++)
        result += (unsigned)snprintf(text, sizeof text, "%u", numbers[i]);
}

int main(void) {
    for (;;) {
        fill();
        sort();
        format();
    }
}
