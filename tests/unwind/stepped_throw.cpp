// Sets the trap flag during throws, and takes a trace after every instruction. Each must equal a
// shadow stack of the calls that were seen, or stop early with a reason and be right that far.
#include <backstair/unwind.h>
#include <ucontext.h>

#include <csignal>
#include <cstdio>

namespace {

enum { CAPACITY = 64, TRAP_FLAG = 0x100, SHORTEST_CALL = 2, LONGEST_CALL = 8 };

struct Call {
    uint64_t slot, return_address;
} calls[CAPACITY];
int depth;
uint64_t last_pc, last_sp;
long steps, cut_short, failures;
volatile int destroyed;

void follow_calls(uint64_t pc, uint64_t sp) {
    while (depth && calls[depth - 1].slot < sp)
        depth--;
    uint64_t top = *reinterpret_cast<uint64_t *>(sp);
    if (sp == last_sp - 8 && top != pc && top >= last_pc + SHORTEST_CALL &&
        top <= last_pc + LONGEST_CALL)
        calls[depth++] = {sp, top};
    last_pc = pc;
    last_sp = sp;
}

void start_shadow(const void *context) {
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, 0);
    Call outward[CAPACITY];
    int count = 0;
    while (bks_cursor_step(&cursor) == BKS_OK)
        outward[count++] = {bks_cursor_sp(&cursor) - 8, bks_cursor_pc(&cursor)};
    for (depth = 0; count;)
        calls[depth++] = outward[--count];
}

void check_trace(const void *context) {
    void *frames[CAPACITY];
    bks_stop stop;
    int callers = bks_backtrace_from(context, frames, CAPACITY, &stop) - 1;
    bool is_short = stop == BKS_STOP_UNKNOWN_REGISTER;
    bool is_right = is_short ? callers <= depth : stop == BKS_STOP_END_OF_STACK && callers == depth;
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, 0);
    for (int i = 1; is_right && i <= callers; i++)
        is_right = reinterpret_cast<uint64_t>(frames[i]) == calls[depth - i].return_address &&
                   bks_cursor_step(&cursor) == BKS_OK &&
                   bks_cursor_sp(&cursor) == calls[depth - i].slot + 8;
    if (!is_right && failures++ < 5)
        (void)std::fprintf(stderr, "%s at %p\n", bks_stop_name(stop), frames[0]);
    cut_short += is_short;
    steps++;
}

void on_step(int number, siginfo_t *, void *context) {
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    if (number == SIGUSR1) {
        registers[REG_EFL] ^= TRAP_FLAG;
        start_shadow(context);
        return;
    }
    follow_calls(registers[REG_RIP], registers[REG_RSP]);
    check_trace(context);
}

struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

// The array gives it a frame pointer, which the throw must not be seen to overwrite.
__attribute__((noinline)) void dive(int left) {
    static_cast<volatile char *>(__builtin_alloca(left + 1))[0] = 0;
    if (!left)
        throw 7;
    dive(left - 1);
    destroyed = -1;
}

__attribute__((noinline)) void clean_up_and_rethrow() {
    try {
        Guard guard;
        dive(destroyed);
    } catch (int) {
        throw;
    }
}

__attribute__((noinline)) void catch_it() {
    try {
        clean_up_and_rethrow();
    } catch (int) {
        destroyed = 1;
    }
}

} // namespace

int main() {
    struct sigaction action{};
    action.sa_sigaction = on_step;
    action.sa_flags = SA_SIGINFO;
    if (sigaction(SIGTRAP, &action, nullptr) || sigaction(SIGUSR1, &action, nullptr))
        return 2;
    catch_it(); // binds the calls, so that the loader is not stepped
    (void)std::raise(SIGUSR1);
    catch_it();
    (void)std::raise(SIGUSR1);
    std::printf("%ld steps, %ld cut short, %ld failures\n", steps, cut_short, failures);
    return failures != 0;
}
