/* The program whose crash the README shows, compiled to IR with clang -O2 -g. */
#include <stdio.h>

struct order {
    int total, items;
} orders[] = {{30, 3}, {0, 0}};

static int unit_price(const struct order *order) { return order->total / order->items; }

__attribute__((noinline)) void print_order(const struct order *order) {
    printf("%d each\n", unit_price(order));
}

int report(void) {
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++)
        print_order(&orders[i]);
    return 0;
}
