#include <unistd.h>

void calledBack(int depth); /* NOLINT(readability-identifier-naming): Go exports it */

static volatile int sink;

void c_waits(void) {
    for (;;)
        pause();
}

void c_calls_back(int depth) {
    calledBack(depth);
    sink++;
}

void c_works(void) {
    for (int i = 0; i < 10000; i++)
        sink++;
}
