/* Something for tools to watch. It allocates and makes a system call from a thread, from a signal
 * handler and from below libc, and spins for argv[1] milliseconds in each place. */
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "client.h"

static long milliseconds;
static void *volatile kept[3];
static int places;

FRAME static void leaf(void) {
    kept[places++] = malloc(12345);
    CHECK(write(STDOUT_FILENO, ".", 1) == 1);
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

FRAME static int compare(const void *a, const void *b) {
    leaf();
    return *(const int *)a - *(const int *)b;
}

FRAME static void handler(int number) {
    (void)number;
    leaf(); /* safe, since raise() is the only source of the signal */
}

FRAME static void *thread_main(void *argument) {
    leaf();
    return argument;
}

int main(int argc, char **argv) {
    milliseconds = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);
    const struct sigaction action = {.sa_handler = handler};
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, thread_main, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return 0;
}
