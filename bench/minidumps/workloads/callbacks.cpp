// Descends at random through the system's callbacks, exceptions and its own calls, and keeps
// buffers that it never clears. So its stacks are far fuller of dead frames than most programs'. It
// uses no C++ library, so that it also builds for Microsoft's ABI.
#ifdef _WIN32
#define IMPORTED extern "C" __declspec(dllimport)
#else
#define IMPORTED extern "C"
#endif
#define KEPT __attribute__((noinline))

#ifdef _MSC_VER // from the start-up code, which is not linked
extern "C" int _fltused = 0;
void *type_info_table __asm__("??_7type_info@@6B@");
#endif

using size = decltype(sizeof 0);
using comparison = int (*)(const void *, const void *);

IMPORTED void qsort(void *, size, size, comparison);
IMPORTED void *bsearch(const void *, const void *, size, size, comparison);
IMPORTED void *malloc(size);
IMPORTED void free(void *);
IMPORTED double strtod(const char *, char **);
IMPORTED void *fopen(const char *, const char *);
IMPORTED int fputs(const char *, void *);
IMPORTED int fclose(void *);

namespace {
unsigned long long state = __builtin_ia32_rdtsc();
int depth;
volatile int sink;

unsigned pick(unsigned count) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return static_cast<unsigned>(state >> 33) % count;
}

KEPT int descend();
} // namespace

#ifdef _WIN32
IMPORTED void Sleep(unsigned);
IMPORTED unsigned SleepEx(unsigned, int);
IMPORTED void *GetCurrentThread();
IMPORTED int QueueUserAPC(void (*)(size), void *, size);
IMPORTED int InitOnceExecuteOnce(void **, int (*)(void **, void *, void **), void *, void **);
IMPORTED void *AddVectoredExceptionHandler(unsigned, int (*)(unsigned **));
IMPORTED void RaiseException(unsigned, unsigned, unsigned, const void *);

namespace {
constexpr unsigned OUR_EXCEPTION = 0xe0000001;

void nap() { Sleep(1); }

KEPT int through_once() {
    void *once = nullptr;
    return InitOnceExecuteOnce(
        &once, [](void **, void *, void **) { return descend() | 1; }, nullptr, nullptr);
}

KEPT int through_queue() {
    QueueUserAPC([](size) { sink = descend(); }, GetCurrentThread(), 0);
    return static_cast<int>(SleepEx(0, 1)) + 1;
}

KEPT int through_handler() {
    static void *const added = AddVectoredExceptionHandler(1, [](unsigned **exception) {
        if (**exception != OUR_EXCEPTION)
            return 0;
        sink = descend();
        return -1;
    });
    RaiseException(OUR_EXCEPTION, 0, 0, nullptr);
    return added != nullptr;
}
} // namespace
#else
#include <csignal>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

namespace {
void nap() { usleep(100); }

KEPT int through_once() {
    pthread_once_t once = PTHREAD_ONCE_INIT;
    // NOLINTNEXTLINE(clang-analyzer-unix.API): it is to run each time
    return pthread_once(&once, [] { sink = descend(); }) + 1;
}

KEPT int through_queue() {
    return dl_iterate_phdr([](dl_phdr_info *, size, void *) { return descend() | 1; }, nullptr) + 1;
}

KEPT int through_handler() {
    struct sigaction action = {};
    action.sa_handler = [](int) { sink = descend(); };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGUSR1, &action, nullptr);
    return raise(SIGUSR1) + 1;
}
} // namespace
#endif

namespace {
KEPT int work() {
    switch (pick(8)) {
    case 0:
        nap();
        return 1;
    case 1:
        if (void *file = fopen("data", "w"))
            return fputs("text", file) + fclose(file);
        return 0;
    case 2: {
        void *volatile block = malloc(size{1} << pick(22));
        free(block);
        return 2;
    }
    default:
        return static_cast<int>(strtod("3.14159265358979e-30", nullptr));
    }
}

KEPT int through_sort() {
    int numbers[] = {3, 1, 2};
    qsort(numbers, 3, sizeof *numbers, [](const void *, const void *) { return descend() & 1; });
    return numbers[0];
}

KEPT int through_search() {
    const int number = 1;
    return !bsearch(&number, &number, 1, sizeof number,
                    [](const void *, const void *) { return descend() & 1; });
}

struct cleanup {
    ~cleanup() { sink = pick(2) ? work() : descend(); }
};

KEPT int fail(unsigned levels) {
    const cleanup guard;
    if (!levels)
        throw depth;
    return fail(levels - 1) + work();
}

KEPT int through_exception() {
    try {
        return fail(pick(3));
    } catch (int) {
        return descend() + 1;
    }
}

struct task {
    virtual int run() const = 0;
};

template <int WORDS> KEPT int below_buffer() {
    volatile size buffer[WORDS];
    buffer[pick(WORDS)] = 0;
    sink = descend();
    return static_cast<int>(buffer[0] & 1) + work();
}

template <int WORDS> struct buffered_task : task {
    int run() const override { return below_buffer<WORDS>() + descend(); }
};

KEPT int through_object() {
    static const buffered_task<3> small;
    static const buffered_task<20> medium;
    static const buffered_task<90> large;
    static const task *const volatile tasks[] = {&small, &medium, &large};
    return tasks[pick(3)]->run() + 1;
}

KEPT int below_array() {
    volatile char *array = static_cast<char *>(__builtin_alloca(1 + pick(600)));
    array[0] = static_cast<char>(descend());
    return array[0];
}

KEPT int choose() {
    switch (pick(12)) {
    case 0:
        return through_sort();
    case 1:
        return through_search();
    case 2:
        return through_once();
    case 3:
        return through_queue();
    case 4:
        return through_handler();
    case 5:
        return through_exception();
    case 6:
    case 7:
        return through_object();
    case 8:
        return below_array();
    case 9:
        return below_buffer<7>();
    default:
        return below_buffer<45>();
    }
}

int descend() {
    depth++;
    sink = pick(10) < static_cast<unsigned>(depth) ? work() : choose();
    depth--;
    return sink;
}
} // namespace

int main() {
    while (depth >= 0)
        descend();
}
