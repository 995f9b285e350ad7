/* Calls the function of wrong_x86_64.S that the argument names: many times, from a thread, from a
 * signal handler or after a longjmp(). */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

void table_is_right(void);
void table_is_late(void);
void table_omits_register(void);
void holds_a_root(void);

static void (*chosen)(void);

static void *call_often(void *argument) {
    for (int i = 0; i < 10; i++)
        chosen();
    return argument;
}

static void on_signal(int number) {
    (void)number;
    call_often(NULL);
}

int main(int argc, char **argv) {
    static jmp_buf landing;
    if (argc < 3)
        return 2;
    chosen = !strcmp(argv[1], "late")       ? table_is_late
             : !strcmp(argv[1], "collect")  ? holds_a_root
             : !strcmp(argv[1], "register") ? table_omits_register
                                            : table_is_right;
    if (!strcmp(argv[2], "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, call_often, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[2], "handler")) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
        (void)raise(SIGUSR1);
    } else if (!setjmp(landing)) {
        longjmp(landing, 1);
    } else {
        call_often(NULL);
    }
    return 0;
}
