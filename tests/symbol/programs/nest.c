/* Waits beneath two inlined calls. The tests find each call's line by its @mark. */
#include <stdio.h>

#define INLINED static inline __attribute__((always_inline))

static volatile int effect;

__attribute__((noinline)) static int wait_here(void) {
    puts("ready");
    fflush(stdout);
    char byte;
    size_t count = fread(&byte, 1, 1, stdin); /* @wait_here */
    return (int)count + effect;
}

INLINED int innermost(int value) {
    effect = value;
    int result = wait_here(); /* @innermost */
    return result + effect;
}

INLINED int between(int value) {
    int sum = 0;
    for (int i = 0; i < value; i++)
        sum += innermost(i); /* @between */
    return sum;
}

__attribute__((noinline)) static int holder(int value, int constant) {
    int result = between(value); /* @holder */
    return result * constant + effect;
}

int main(int count, char **arguments) {
    (void)arguments;
    int result = holder(count, 3); /* @main */
    return result + effect;
}
