/* Runs the function of odd_frames_x86_64.S that it is told to, and prints what it sees inside. */
#include <backstair/backtrace.h>
#include <dlfcn.h>

#include "target/park.h"

typedef void odd_function(void (*callee)(void), char *top);

static FRAME void look(void) {
    void *frames[MOST_FRAMES];
    bks_stop stop = BKS_STOP_NONE;
    int count = 0;
    for (int pass = 0; pass < 40; pass++) /* until the cache and the last stack are in use */
        count = bks_backtrace_from(NULL, frames, MOST_FRAMES, &stop);
    printf("inside %s", bks_stop_name(stop));
    for (int i = 1; i < count; i++)
        printf(" %p", frames[i]);
    printf("\n");
    (void)fflush(stdout);
    park();
    STAY();
}

static FRAME void outer(odd_function *odd, char *top) {
    odd(look, top);
    STAY();
}

int main(int count, char **words) {
    _Alignas(16) char room[1 << 16];
    odd_function *odd = count == 2 ? (odd_function *)dlsym(RTLD_DEFAULT, words[1]) : NULL;
    if (!odd)
        return 2;
    allow_tracing();
    outer(odd, room + sizeof room);
    STAY();
    return 0;
}
