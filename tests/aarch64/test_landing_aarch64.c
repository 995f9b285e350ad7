/* A trace from each instruction of libgcc's throw, which qemu-user cannot single-step: one throw
 * for each place of a breakpoint. It must be whole and right, or stop and say why. */
#include <backstair/unwind.h>
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/thrower.h"
#include "support/unit.h"

enum { CAPACITY = 32 };
#define BRK 0xd4200000U

static uint32_t *place, original;
static void *outer[CAPACITY];
static int outer_count, whole, cut_short, wrong;

static void put(uint32_t word) {
    size_t page = (size_t)getpagesize();
    mprotect((char *)place - (uintptr_t)place % page, page, PROT_READ | PROT_WRITE | PROT_EXEC);
    *place = word;
    __builtin___clear_cache((char *)place, (char *)(place + 1));
}

static void on_trap(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    put(original);
    void *frames[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(context, frames, CAPACITY, &stop);
    if (stop == BKS_STOP_UNKNOWN_REGISTER && count <= 2)
        cut_short++;
    else if (stop == BKS_STOP_END_OF_STACK && count > outer_count &&
             !memcmp(frames + count - outer_count, outer + 1, outer_count * sizeof *outer))
        whole++;
    else
        wrong++;
}

static void clean_up(const int *unused) { __asm__ volatile("" : : "r"(unused) : "memory"); }

/* Its cleanup makes the throw go through _Unwind_Resume() too. */
static void throw_past_a_cleanup(void *const *list) {
    __attribute__((cleanup(clean_up))) int guard = 0;
    outer_count = bks_backtrace(outer, CAPACITY) - 1;
    throw_now(list);
}

static void trap_at(uint32_t *instruction) {
    place = instruction;
    original = *place;
    put(BRK);
    assert_true(catches(throw_past_a_cleanup, NULL));
    put(original);
}

static void trap_everywhere_in(const char *name) {
    uint32_t *code = dlsym(RTLD_DEFAULT, name);
    Dl_info info;
    const ElfW(Sym) * symbol;
    assert_true(dladdr1(code, &info, (void **)&symbol, RTLD_DL_SYMENT));
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    whole = cut_short = wrong = 0;
    for (uint32_t *at = code; at < code + symbol->st_size / sizeof *code; at++) {
        trap_at(at);
        if (*at >> 26 == 0x25) /* bl */
            trap_at(at + ((int32_t)(*at << 6) >> 6));
    }
    assert_int_equal(wrong, 0);
    assert_in_range(whole, 30, 200);
    assert_in_range(cut_short, 10, 30);
}

TEST(the_first_landing) { trap_everywhere_in("_Unwind_RaiseException"); }
TEST(the_landing_after_a_cleanup) { trap_everywhere_in("_Unwind_Resume"); }

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_first_landing),
                                       cmocka_unit_test(the_landing_after_a_cleanup)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
