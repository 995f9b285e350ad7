/* crasher HOW: crashes, or waits, beneath a JIT frame with the crash handler installed. */
#include <backstair/crash.h>
#include <backstair/libdw.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "symbol/thunk.h"

#ifdef __aarch64__
#define BREAKPOINT "brk 0"
#else
#define BREAKPOINT "int3"
#endif

enum { ALLOCATED = 70, EARLIER_HANDLER = 71, WRONG_SIGINFO = 72 };

static const char *how;
static thunk_function thunk;
static volatile sig_atomic_t heap_is_forbidden;
static int *volatile wild = (int *)0x18;

static bool is(const char *word) { return strcmp(how, word) == 0; }

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define HEAP_IS_TAKEN
#endif
#endif

#if !defined(HEAP_IS_TAKEN) && !defined(__SANITIZE_ADDRESS__)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);

static void check_heap(void) {
    if (heap_is_forbidden)
        _exit(ALLOCATED);
}

void *malloc(size_t size) { return check_heap(), __libc_malloc(size); }
void *calloc(size_t nmemb, size_t size) { return check_heap(), __libc_calloc(nmemb, size); }
void *realloc(void *ptr, size_t size) { return check_heap(), __libc_realloc(ptr, size); }
#endif

static volatile long depth;

__attribute__((noinline)) static void recurse(void) {
    if (++depth)
        recurse();
    depth--;
}

static void fail(void) __asm__("_ZN6engine4failEv");
__attribute__((noinline)) static void fail(void) {
    if (is("wait")) {
        puts("ready");
        fflush(stdout);
        getchar();
        return;
    }
    heap_is_forbidden = 1;
    if (is("allocate"))
        wild = malloc(1);
    else if (is("abort"))
        abort();
    else if (is("sent"))
        raise(SIGBUS);
    else if (is("trap"))
        __asm__ volatile(BREAKPOINT);
    else if (is("overflow") || is("thread-overflow"))
        recurse();
    else if (is("print"))
        bks_crash_print_stack(NULL, &(bks_crash_options){.size = sizeof(bks_crash_options),
                                                         .descriptor = STDOUT_FILENO});
    else
        *wild = 1;
    heap_is_forbidden = 0;
}

static void *run_thread(void *unused) {
    if (bks_crash_prepare_thread(NULL) == BKS_OK)
        thunk(fail);
    return unused;
}

static void earlier(int number, siginfo_t *info, void *context) {
    (void)context;
    _exit(number == SIGSEGV && info->si_addr == wild ? EARLIER_HANDLER : WRONG_SIGINFO);
}

int main(int count, char **arguments) {
    how = count > 1 ? arguments[1] : "";
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    if (is("chain"))
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = earlier, .sa_flags = SA_SIGINFO},
                  NULL);
    bks_crash_options options = {.size = sizeof options, .demangle = bks_libdw_demangle};
    bks_jit *jit;
    bks_region region;
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK ||
        thunk_commit(jit, count > 2 ? arguments[2] : "compiled", &region) != BKS_OK ||
        bks_crash_install_handler(NULL, NULL) != BKS_OK ||
        bks_crash_install_handler(&options, NULL) != BKS_OK)
        return 1;
    thunk = (thunk_function)region.code.address;
    pthread_t thread;
    if (!is("thread-overflow"))
        thunk(fail);
    else if (pthread_create(&thread, NULL, run_thread, NULL) == 0)
        pthread_join(thread, NULL);
    bks_jit_destroy(jit);
    return 0;
}
