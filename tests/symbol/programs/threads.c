/* Three threads wait in the same place, and one in another. With an argument, that one crashes
 * when stdin has a byte. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int *volatile wild = (int *)0x18;

static void *idle(void *unused) {
    pause();
    return unused;
}

static void *special(void *crashes) {
    char byte;
    if (read(STDIN_FILENO, &byte, 1) == 1 && crashes)
        *wild = 1;
    return idle(NULL);
}

int main(int count, char **arguments) {
    (void)count;
    for (int i = 0; i < 4; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, i < 3 ? idle : special, arguments[1]);
        pthread_setname_np(thread, i < 3 ? "idle" : "odd\033[2J\xff\"");
    }
    puts("ready");
    fflush(stdout);
    pause();
    return 0;
}
