// Samples threads that load and unload libraries, allocate, throw, fork, commit and retire JIT
// code, and register and deregister another JIT's. Usage: storm SAMPLES. Each sample must hold the
// return addresses that its thread has noted.
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "../support/foreign.h"

#ifdef STORM_ON_LIBUNWIND
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#endif

extern "C" void __register_frame(void *table);
extern "C" void __deregister_frame(void *table);
extern "C" const void *_Unwind_Find_FDE(void *pc, void *bases);

namespace {

constexpr int CAPACITY = 128;
using Callback = void (*)(void *const *);
using Caller = void (*)(Callback);

std::atomic<long> samples, whole, through_late_code, within_throws, failures;
long wanted;
bks_jit *jit, *jit_for_children;
thread_local timer_t timer;
thread_local itimerspec
    next_tick; // set anew by each handler, so that a slow one cannot starve its thread
thread_local void *volatile noted[2]; // the return addresses into late code, and into its caller

thread_local void *volatile thrower; // the return address of the function that throws and catches
thread_local volatile int outer_frames; // from that one outward

#ifdef STORM_ON_LIBUNWIND
// The same walk through libunwind's interface, with every call that a profiler makes of a frame.
int trace(void **frames, bks_stop *stop) {
    static thread_local unsigned turn;
    unw_context_t context;
    unw_cursor_t cursor;
    int count = 0;
    int result = unw_getcontext(&context) || unw_init_local(&cursor, &context) ? -UNW_EUNSPEC : 1;
    for (; result > 0 && count < CAPACITY; result = unw_step(&cursor)) {
        unw_word_t word = 0;
        unw_proc_info_t info;
        char name[32];
        failures += unw_get_reg(&cursor, UNW_REG_IP, &word) != 0;
        frames[count++] = reinterpret_cast<void *>(word);
        if (++turn % 61 == 0) {
            failures += unw_get_proc_info(&cursor, &info) || word < info.start_ip;
            (void)unw_get_proc_name(&cursor, name, sizeof name, &word);
        }
    }
    *stop = result == 0              ? BKS_STOP_END_OF_STACK
            : result == -UNW_ENOINFO ? BKS_STOP_NO_TABLE
            : result == -UNW_EBADREG ? BKS_STOP_UNKNOWN_REGISTER
                                     : BKS_STOP_BAD_STACK;
    void *again[CAPACITY];
    failures += unw_backtrace(again, CAPACITY) != count ||
                std::memcmp(again + 1, frames + 1, (count - 1) * sizeof *frames) != 0;
    return count;
}
#else
int trace(void **frames, bks_stop *stop) {
    return bks_backtrace_from(nullptr, frames, CAPACITY, stop);
}
#endif

void check(bool sampled) {
    void *frames[CAPACITY];
    bks_stop stop;
    int count = trace(frames, &stop);
    // Start-up code and a library that is half loaded have no tables, and a trace may end there.
    bool is_whole = stop == BKS_STOP_END_OF_STACK;
    bool is_right =
        is_whole || (sampled && (stop == BKS_STOP_NO_TABLE || stop == BKS_STOP_NO_MODULE));
    if (noted[0]) {
        is_right = false;
        for (int i = 0; i + 2 < count; i++)
            is_right |= is_whole && frames[i] == noted[0] && frames[i + 2] == noted[1];
    } else if (thrower) {
        // It stops where libgcc is overwriting its own frame.
        is_right = is_whole
                       ? std::find(frames, frames + count, thrower) == frames + count - outer_frames
                       : stop == BKS_STOP_UNKNOWN_REGISTER;
    }
    if (!is_right && failures++ < 5)
        (void)std::fprintf(stderr, "%s after %d frames, at %p\n", bks_stop_name(stop), count,
                           frames[count - 1]);
    samples += sampled;
    whole += sampled && is_whole;
    through_late_code += sampled && noted[0];
    within_throws += sampled && thrower && is_whole;
}

void on_tick(int) {
    check(true);
    timer_settime(timer, 0, &next_tick, nullptr);
}

__attribute__((noinline)) void dwell(void *const *) {
    noted[0] = __builtin_return_address(0);
    check(false);
    for (volatile int i = 0; i < 5000; i = i + 1) {
    }
    noted[0] = nullptr;
}

__attribute__((noinline)) void call_through(void *code) {
    noted[1] = __builtin_return_address(0);
    reinterpret_cast<Caller>(code)(dwell);
    noted[1] = nullptr;
}

void load_library(unsigned round) {
    void *library = dlopen(round % 2 ? "libplugin_24.so" : "libplugin_40.so", RTLD_NOW);
    if (!library)
        std::abort();
    call_through(dlsym(library, "plugin_call"));
    dlclose(library);
}

void compile(unsigned round) {
    const auto size = static_cast<uint8_t>(8 + 16 * (round % 5));
    // sub $size, %rsp; call *%rdi; add $size, %rsp; ret
    const uint8_t code[] = {0x48, 0x83, 0xec, size, 0xff, 0xd7, 0x48, 0x83, 0xc4, size, 0xc3};
    const bks_frame_step steps[] = {{4, BKS_FRAME_ALLOCATE, 0, size},
                                    {6, BKS_FRAME_EPILOGUE, 0, 0},
                                    {10, BKS_FRAME_FREE, 0, size}};
    bks_frame_options options{};
    options.size = sizeof options;
    options.steps = steps;
    options.step_count = 3;
    bks_layout layout{};
    layout.code_size = sizeof code;
    bks_description description{};
    description.size = sizeof description;
    bks_frame *frame;
    bks_region region;
    if (bks_frame_create(&options, &frame, nullptr) ||
        bks_jit_reserve(jit, &layout, &region, nullptr))
        std::abort();
    std::memcpy(region.code.write, code, sizeof code);
    description.frame = frame;
    if (bks_jit_commit(jit, &region, &description, 1, nullptr))
        std::abort();
    call_through(region.code.address);
    failures += bks_jit_retire(jit, &region, 1, nullptr) != BKS_OK;
    bks_frame_destroy(frame);
}

__attribute__((noinline)) void relay_through(void *code) {
    void *const rest[] = {reinterpret_cast<void *>(dwell)};
    noted[1] = __builtin_return_address(0);
    reinterpret_cast<foreign_relay>(code)(rest);
    noted[1] = nullptr;
}

// The code and its table get the same addresses again and again, with other frames. A throw takes a
// new table off one of libgcc 12's lists before it puts it on the other, and no reader can find it
// in between. So this thread has that done before it runs the code.
void register_foreign(unsigned round) {
    uint8_t *code = foreign_map(2 * FOREIGN_PAGE);
    uint8_t *table = code + FOREIGN_PAGE;
    void *bases[3];
    const foreign_function function = foreign_write_code(code, round % 5);
    foreign_write_table(table, &function, 1, FOREIGN_PCREL, 0);
    __register_frame(table);
    failures += !_Unwind_Find_FDE(code + 1, static_cast<void *>(bases));
    relay_through(code);
    __deregister_frame(table);
    munmap(code, 2 * FOREIGN_PAGE);
}

void allocate_and_throw(unsigned round) {
    void *volatile block = std::malloc(1 + round * 4099 % 300000);
    std::free(block);
    if (!outer_frames) {
        void *frames[CAPACITY];
        outer_frames = bks_backtrace(frames, CAPACITY) - 1;
    }
    thrower = __builtin_return_address(0);
    try {
        throw 1;
    } catch (int) {
        thrower = nullptr;
    }
}

void fork_child(unsigned round) {
    pid_t child = fork();
    if (!child) {
        jit = jit_for_children;
        compile(round);
        _exit(failures != 0);
    }
    int status = 1;
    waitpid(child, &status, 0);
    failures += status != 0;
    usleep(2000);
}

void *work(void *job) {
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGPROF;
    event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
    // fork() starts again whenever a signal arrives during it, so it needs longer gaps.
    long gap = job == reinterpret_cast<void *>(fork_child) ? 5000000 : 30000;
    next_tick = {{0, 0}, {0, gap}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) ||
        timer_settime(timer, 0, &next_tick, nullptr))
        std::abort();
    for (unsigned round = 0; samples < wanted; round++)
        reinterpret_cast<void (*)(unsigned)>(job)(round);
    next_tick = {};
    timer_delete(timer);
    return nullptr;
}

} // namespace

int main(int argc, char **argv) {
    wanted = argc > 1 ? std::atol(argv[1]) : 1000000;
    struct sigaction action{};
    action.sa_handler = on_tick;
    action.sa_flags = SA_RESTART;
    // A child may inherit libgcc's lock from a thread that was throwing, so it keeps away from it.
    bks_jit_options unpublished{};
    unpublished.size = sizeof unpublished;
    unpublished.suppress = BKS_PUBLISH_UNWINDER;
    if (sigaction(SIGPROF, &action, nullptr) ||
        bks_jit_create(&unpublished, &jit_for_children, nullptr) ||
        bks_jit_create(nullptr, &jit, nullptr))
        return 2;
    void (*const jobs[])(unsigned) = {load_library,     compile,          compile,
                                      register_foreign, register_foreign, allocate_and_throw,
                                      fork_child};
    pthread_t threads[sizeof jobs / sizeof *jobs];
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++)
        pthread_create(&threads[i], nullptr, work, reinterpret_cast<void *>(jobs[i]));
    for (pthread_t thread : threads)
        pthread_join(thread, nullptr);
    bks_jit_destroy(jit);
    bks_jit_destroy(jit_for_children);
    std::printf("%ld samples, %ld whole, %ld through late code, %ld within throws, %ld failures\n",
                samples.load(), whole.load(), through_late_code.load(), within_throws.load(),
                failures.load());
    return failures != 0;
}
