/* Sorts and formats within the C library, which for musl has no tables. */
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 500 };

static volatile int sink;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

__attribute__((noinline)) static void inner(int *values) {
    char text[64];
    for (int i = 0; i < COUNT; i++)
        values[i] = snprintf(text, sizeof text, "%d %g", i * 7919 % COUNT, i / 7.0) * text[1];
    qsort(values, COUNT, sizeof *values, compare);
    sink = values[0];
}

__attribute__((noinline)) static void middle(void) {
    int *values = malloc(COUNT * sizeof *values);
    if (values)
        inner(values);
    free(values);
    sink++;
}

__attribute__((noinline)) static void outer(void) {
    for (;;)
        middle();
}

int main(void) {
    puts("ready");
    (void)fflush(stdout);
    outer();
}
