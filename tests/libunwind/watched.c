/* Makes a profiler's calls in a handler, for the first time in the process. Prints how often they
 * reached an allocator or a lock, and how much of the signal stack they took. */
#define UNW_LOCAL_ONLY
#include <pthread.h>
#include <signal.h>

#include "client.h"

enum { STACK_SIZE = 1 << 17, PAINT = 0xa5, CAPACITY = 16 };

static volatile int is_watching, unsafe_calls, saw_main;
static char stack[STACK_SIZE], *handler_sp;

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);

void *malloc(size_t size) {
    unsafe_calls += is_watching;
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size) {
    unsafe_calls += is_watching;
    return __libc_calloc(nmemb, size);
}

/* There is one thread, so locks need do nothing. */
int pthread_mutex_lock(pthread_mutex_t *mutex) {
    (void)mutex;
    unsafe_calls += is_watching;
    return 0;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    (void)mutex;
    return 0;
}

static int ignore_state(void *token, void *state, size_t size, unw_word_t start, unw_word_t end) {
    (void)token, (void)state, (void)size, (void)start, (void)end;
    return 0;
}

static void ask_everything(unw_cursor_t *cursor) {
    static char name[64];
    static unw_proc_info_t info;
    static unw_save_loc_t place;
    unw_word_t offset;
    saw_main |= !unw_get_proc_name(cursor, name, sizeof name, &offset) && !strcmp(name, "main");
    CHECK(unw_get_proc_info(cursor, &info) == 0 && unw_is_signal_frame(cursor) >= 0);
    CHECK(unw_get_save_loc(cursor, UNW_X86_64_RBX, &place) == 0);
    CHECK(unw_set_reg(cursor, UNW_X86_64_RBX, get(cursor, UNW_X86_64_RBX)) == 0);
    CHECK(unw_reg_states_iterate(cursor, ignore_state, NULL) == 0);
}

static void on_signal(int number) {
    static unw_context_t context;
    static unw_cursor_t cursor;
    static void *frames[CAPACITY];
    (void)number;
    handler_sp = __builtin_frame_address(0);
    is_watching = 1;
    CHECK(unw_backtrace(frames, CAPACITY) > 4);
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&cursor, &context) == 0);
    do
        ask_everything(&cursor);
    while (unw_step(&cursor) > 0);
    is_watching = 0;
}

int main(void) {
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    char *deepest = memset(stack, PAINT, sizeof stack);
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0 && saw_main);
    while (*deepest == (char)PAINT)
        deepest++;
    printf("%d %td\n", unsafe_calls, handler_sp - deepest);
    return 0;
}
