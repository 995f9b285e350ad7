/* Waits below system libraries, with the frames of calls that have ended all over its stack. It
 * prints "ready" once each thread is there. It builds for Linux and for Windows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>

#include <dbghelp.h>
#define WAIT() Sleep(INFINITE)
#define NAP() Sleep(1)
#define THREADS 4
#define CPP_EXCEPTION 0xe06d7363
#else
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#define WAIT() pause()
#define NAP() usleep(1000)
#define THREADS 2
#endif

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

static volatile int sink;
static _Atomic int waiting;

static KEPT void litter(int depth) {
    char text[8];
    if (depth)
        litter(depth - 1);
    sink += snprintf(text, sizeof text, "%d", depth);
}

static KEPT int park(void) {
    litter(40);
    waiting++;
    while (sink >= 0)
        WAIT();
    return sink;
}

/* Only its frame pointer says how large it is. */
static KEPT int park_below_array(size_t size) {
    volatile char *array = __builtin_alloca(size);
    array[0] = (char)park();
    return array[0];
}

static KEPT int compare(const void *left, const void *right) {
    return park_below_array(4000 + (left < right)) + 1;
}

static KEPT int nap(const void *left, const void *right) {
    NAP();
    return left != right;
}

/* Leaves dead frames that return into a system library, as the live ones of a callback do. */
static KEPT int litter_with_callback(size_t distance) {
    volatile char *array = __builtin_alloca(distance);
    array[0] = 0;
    return !bsearch(&distance, &distance, 1, sizeof distance, nap) + array[0];
}

static KEPT int sort(void) {
    int numbers[] = {2, 1};
    litter(100);
    litter_with_callback(400);
    qsort(numbers, 2, sizeof *numbers, compare);
    return numbers[0];
}

/* When it is optimized, its first instruction faults. */
static KEPT int fault(const volatile int *pointer) { return *pointer + 1; }

static KEPT int go_wrong(void) {
    litter(100);
    return fault((const volatile int *)(size_t)(8 + (sink < 0))) + 1;
}

static KEPT void *sorter(void *unused) { return (char *)unused + sort(); }
static KEPT void *faulter(void *unused) { return (char *)unused + go_wrong(); }

#ifdef _WIN32
static LONG WINAPI on_fault(EXCEPTION_POINTERS *exception) {
    return exception->ExceptionRecord->ExceptionCode == CPP_EXCEPTION ? 0 : park() + 1;
}

int catch_and(int (*action)(void));

static KEPT void *catcher(void *unused) { return (char *)unused + catch_and(park); }

static KEPT void *raiser(void *unused) {
    litter_with_callback(200);
    RaiseException(1, 0, 0, NULL);
    return (char *)unused + sink;
}

static void start(void *(*function)(void *)) {
    CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))function, NULL, 0, NULL);
}

static int finish(char **argv) {
    HANDLE file = CreateFileA(argv[1], GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, 0, NULL);
    _Exit(
        !MiniDumpWriteDump(GetCurrentProcess(), GetCurrentProcessId(), file, 0, NULL, NULL, NULL));
}
#else
static void on_fault(int number) { sink += park() + number; }

static void start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
}

static int finish(char **argv) {
    (void)puts("ready");
    (void)fflush(stdout);
    return park() + !argv;
}
#endif

int main(int argc, char **argv) {
#ifdef _WIN32
    AddVectoredExceptionHandler(1, on_fault);
    start(raiser);
    start(catcher);
#else
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
#endif
    start(sorter);
    start(faulter);
    while (waiting < THREADS)
        NAP();
    return finish(argv) + argc;
}
