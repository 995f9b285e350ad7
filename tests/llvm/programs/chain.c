/* Compiled to IR: main -> sort -> libc's qsort -> compare -> difference (inlined) -> an action of
 * the native probe. The tests find lines by the marks at their ends. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void probe_stop(void);
void probe_compare_with_glibc(void);
void probe_throw(void);
int probe_catch(int (*body)(int), int argument);

static void (*action)(void);
static volatile unsigned sink;

static void spin(void) {
    for (unsigned i = 0; i < 150000000; i++)
        sink = sink + i; /* @spin */
}

static void crash(void) { *(volatile int *)8 = 1; /* @crash */ }

/* The second call needs a stub from the linker in every code model. */
static void work(void) {
    sink = (unsigned)getpid();
#ifdef __x86_64__
    __asm__ volatile("call getpid@PLT" ::: "rax", "rcx", "r11", "memory");
#endif
}

__attribute__((always_inline)) static inline int difference(int a, int b) {
    action(); /* @difference */
    return a - b;
}

static int compare(const void *a, const void *b) {
    return difference(*(const int *)a, *(const int *)b); /* @compare */
}

__attribute__((noinline)) static int sort(int count) {
    int values[2] = {count + 40, count};
    qsort(values, (size_t)count, sizeof *values, compare); /* @sort */
    return values[0];
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*function)(void);
    } actions[] = {{"stop", probe_stop}, {"glibc", probe_compare_with_glibc},
                   {"spin", spin},       {"throw", probe_throw},
                   {"crash", crash},     {"work", work}};
    for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
        if (!strcmp(argv[1], actions[i].name))
            action = actions[i].function;
    int result = action == probe_throw ? probe_catch(sort, argc) : sort(argc); /* @main */
    printf("result %d\n", result);
    return 0;
}
