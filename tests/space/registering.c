/* Walks through tables that were given to __register_frame(). Usage: registering LIBRARY CASE,
 * where LIBRARY is the unwinder to load. With -DLINKED, the program's own is used. */
#include <backstair/crash.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unwind.h>

#include "space/foreign_walk.h"

static struct {
    void (*add)(void *), (*remove)(void *);
    void (*add_with_bases)(void *table, void *object, void *text, void *data);
    void (*add_array)(void *tables, void *object);
    void *(*remove_object)(void *);
    _Unwind_Reason_Code (*trace)(_Unwind_Trace_Fn, void *);
    const void *(*find)(void *pc, void *bases);
    bool takes_fdes; /* LLVM's does, and libgcc takes whole tables */
} unwinder;

#ifdef LINKED
/* NOLINTBEGIN(readability-identifier-naming) */
void __register_frame(void *), __deregister_frame(void *);
void __register_frame_info_bases(void *, void *, void *, void *);
void __register_frame_info_table(void *, void *), *__deregister_frame_info(void *);
const void *_Unwind_Find_FDE(void *, void *);
/* NOLINTEND(readability-identifier-naming) */
#define BIND(field, name) (unwinder.field = (name))
#else
#define BIND(field, name) CHECK(*(void **)&unwinder.field = dlsym(library, #name))
#endif

static void load(const char *path) {
#ifndef LINKED
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
#endif
    BIND(add, __register_frame);
    BIND(remove, __deregister_frame);
    BIND(add_with_bases, __register_frame_info_bases);
    BIND(add_array, __register_frame_info_table);
    BIND(remove_object, __deregister_frame_info);
    BIND(trace, _Unwind_Backtrace);
    BIND(find, _Unwind_Find_FDE);
    unwinder.takes_fdes = strstr(path, "libunwind");
}

static _Thread_local size_t guarded_reads;
static bool jumps_out;
static jmp_buf way_out;

/* NOLINTBEGIN(readability-identifier-naming): for ld --wrap */
bks_status __real_bks_os_guarded_read(uint64_t address, void *buffer, size_t length);
bks_status __wrap_bks_os_guarded_read(uint64_t address, void *buffer, size_t length) {
    guarded_reads++;
    if (jumps_out) {
        jumps_out = false;
        longjmp(way_out, 1);
    }
    return __real_bks_os_guarded_read(address, buffer, length);
}
/* NOLINTEND(readability-identifier-naming) */

/* Functions in one page, and their table in the next. */
enum { UNIT_FUNCTIONS = 3, UNIT_SIZE = 2 * FOREIGN_PAGE };

typedef struct unit {
    foreign_function functions[UNIT_FUNCTIONS];
    uint8_t *table;
} unit;

static unit write_unit(uint8_t *code, uint8_t *table, unsigned shape) {
    unit made = {.table = table};
    for (unsigned i = 0; i < UNIT_FUNCTIONS; i++)
        made.functions[i] =
            foreign_write_code(code + i * FOREIGN_SPACING, (shape + i) % FOREIGN_SHAPES);
    uint8_t encoding = table == code + FOREIGN_PAGE ? FOREIGN_PCREL : FOREIGN_ABSOLUTE;
    foreign_write_table(table, made.functions, UNIT_FUNCTIONS, encoding, 0);
    return made;
}

static unit new_unit(unsigned shape) {
    uint8_t *code = foreign_map(UNIT_SIZE);
    return write_unit(code, code + FOREIGN_PAGE, shape);
}

static void tell(void (*call)(void *), const unit *u) {
    if (!unwinder.takes_fdes)
        call(u->table);
    for (size_t i = 0; unwinder.takes_fdes && i < UNIT_FUNCTIONS; i++)
        call(foreign_fde(u->table, i));
}

static void run_unit(const unit *u, foreign_relay innermost) {
    run_chain(u->functions, UNIT_FUNCTIONS, innermost);
}

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *count) {
    (void)context;
    ++*(int *)count;
    return _URC_NO_REASON;
}

/* libgcc ends with a frame at address 0, and LLVM leaves the outermost out. */
static void expect_as_the_unwinder(void *const *rest) {
    int theirs = 0;
    void *frames[CAPACITY];
    (void)unwinder.trace(count_frame, &theirs);
    CHECK(abs(bks_backtrace(frames, CAPACITY) - theirs) <= 1);
    expect_whole(rest);
}

enum { MANY = 300 };
static unit units[MANY];

static void add_many(void) {
    for (unsigned i = 0; i < MANY; i++)
        units[i] = new_unit(i);
    for (unsigned i = 0; i < MANY; i++)
        tell(unwinder.add, &units[i * 7 % MANY]);
}

static void run_spread(unsigned first, foreign_relay innermost) {
    foreign_function chain[DEEPEST];
    for (unsigned i = 0; i < DEEPEST; i++)
        chain[i] = units[(first + 14 * i) % MANY].functions[i % UNIT_FUNCTIONS];
    run_chain(chain, DEEPEST, innermost);
}

static void many_tables(void) {
    add_many();
    run_spread(0, expect_whole);
    run_spread(1, expect_as_the_unwinder); /* which sorts the tables, and moves them */
    run_spread(2, expect_whole);
    for (unsigned i = 0; i < MANY; i += 2)
        tell(unwinder.remove, &units[i]);
    run_spread(1, expect_whole);
    run_spread(3, expect_whole);
    run_spread(0, expect_stop);
    run_spread(2, expect_stop);
}

/* The same code address, with the same table address or with the old table gone. */
static void *replace_often(void *unused) {
    uint8_t *code = foreign_map(UNIT_SIZE);
    for (unsigned round = 0; round < 60; round++) {
        uint8_t *elsewhere = round % 4 == 3 ? foreign_map((round + 1) * FOREIGN_PAGE) : NULL;
        const unit u = write_unit(code, elsewhere ? elsewhere : code + FOREIGN_PAGE, round);
        run_unit(&u, expect_stop);
        tell(unwinder.add, &u);
        run_unit(&u, round % 3 ? expect_whole : expect_as_the_unwinder);
        tell(unwinder.remove, &u);
        if (elsewhere)
            CHECK(munmap(elsewhere, (round + 1) * FOREIGN_PAGE) == 0);
        const unit unseen = write_unit(code, code + FOREIGN_PAGE, round + 1);
        tell(unwinder.add, &unseen);
        run_unit(&unseen, expect_whole);
        tell(unwinder.remove, &unseen);
        const unit straight_after = write_unit(code, code + FOREIGN_PAGE, round + 2);
        tell(unwinder.add, &straight_after);
        run_unit(&straight_after, expect_whole);
        tell(unwinder.remove, &straight_after);
    }
    return unused;
}

static void on_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, NULL) && !pthread_join(thread, NULL));
}

static void replaced_code(void) {
    replace_often(NULL);
    on_a_thread(replace_often); /* which has another of malloc's arenas */
}

static void *ballast[64];

static void free_own_code(void *const *rest) {
    expect_whole(rest);
    tell(unwinder.remove, &units[0]);
    CHECK(munmap(units[0].functions[0].code, UNIT_SIZE) == 0);
    for (size_t i = 0; i < sizeof ballast / sizeof *ballast; i++)
        free(ballast[i]);
    malloc_trim(0);
    expect_stop(rest);
    longjmp(way_out, 1);
}

/* The heap shrinks too, and takes libgcc's object with it. */
static void freed_code(void) {
    void *small[16];
    for (size_t i = 0; i < sizeof small / sizeof *small; i++)
        small[i] = malloc(6 * sizeof(void *));
    for (size_t i = 0; i < sizeof ballast / sizeof *ballast; i++)
        ballast[i] = malloc(30000);
    units[0] = new_unit(0);
    tell(unwinder.add, &units[0]);
    for (size_t i = 0; i < sizeof small / sizeof *small; i++)
        free(small[i]);
    if (!setjmp(way_out))
        run_unit(&units[0], free_own_code);
}

static void jump_out(void *const *rest) {
    jumps_out = true;
    if (!setjmp(way_out))
        expect_whole(rest);
    CHECK(!jumps_out);
    expect_whole(rest);
}

/* More of them than there are workspaces. */
static void abandoned_walks(void) {
    add_many();
    for (size_t i = 0; i < MANY; i++)
        run_unit(&units[i], jump_out);
}

static void table_without_rules(void) {
    enum { CIE_RULES = 17, FDE_RULES = 17 };
    const unit u = new_unit(0);
    memset(u.table + CIE_RULES, 0, FOREIGN_CIE_SIZE - CIE_RULES);
    for (size_t i = 0; i < UNIT_FUNCTIONS; i++)
        memset(foreign_fde(u.table, i) + FDE_RULES, 0, FOREIGN_FDE_SIZE - FDE_RULES);
    tell(unwinder.add, &u);
    run_unit(&u, expect_stop);
}

static unit unit_in_data(void) {
    static _Alignas(FOREIGN_PAGE) uint8_t pages[UNIT_SIZE];
    CHECK(mprotect(pages, sizeof pages, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    return write_unit(pages, pages + FOREIGN_PAGE, 1);
}

static void code_in_the_programs_data(void) {
    const unit u = unit_in_data();
    run_unit(&u, expect_stop);
    tell(unwinder.add, &u);
    run_unit(&u, expect_whole);
    bks_procedure procedure = {.size = sizeof procedure};
    uint64_t start = (uintptr_t)u.functions[1].code;
    CHECK(bks_target_find_procedure(bks_target_self(), start + 1, &procedure) == BKS_OK);
    CHECK(procedure.start == start && procedure.end == start + FOREIGN_SIZE && procedure.jit);
    CHECK(procedure.entry == (uintptr_t)foreign_fde(u.table, 1));
    tell(unwinder.remove, &u);
    run_unit(&u, expect_stop);
}

static void expect_no_system_calls(void *const *rest) {
    expect_whole(rest);
    expect_whole(rest); /* the cache may have grown meanwhile */
    guarded_reads = 0;
    expect_whole(rest);
    CHECK(guarded_reads == 0);
}

static void *walk_warm(void *unused) {
    const unit u = new_unit(0), newer = new_unit(1);
    tell(unwinder.add, &u);
    tell(unwinder.add, &newer);
    run_unit(&u, expect_no_system_calls);
    run_unit(&u, expect_as_the_unwinder);
    run_unit(&u, expect_no_system_calls);
    return unused;
}

static void warm_walks(void) {
    walk_warm(NULL);
    on_a_thread(walk_warm);
}

static atomic_bool is_done;

static void *churn(void *unused) {
    for (unsigned round = 0; !is_done; round++) {
        const unit u = new_unit(round);
        tell(unwinder.add, &u);
        tell(unwinder.remove, &u);
        CHECK(munmap(u.functions[0].code, UNIT_SIZE) == 0);
    }
    return unused;
}

/* Each round's code is new, so its walks read the lists while the other thread changes them. */
static void beside_a_busy_jit(void) {
    pthread_t thread;
    uint8_t *code = foreign_map(UNIT_SIZE);
    CHECK(!pthread_create(&thread, NULL, churn, NULL));
    for (unsigned round = 0; round < 3000; round++) {
        const unit u = write_unit(code, code + FOREIGN_PAGE, round);
        tell(unwinder.add, &u);
        run_unit(&u, expect_whole);
        tell(unwinder.remove, &u);
    }
    is_done = true;
    CHECK(!pthread_join(thread, NULL));
}

static _Thread_local volatile sig_atomic_t is_in_chain;
static atomic_uint samples_in_chain;

/* Elsewhere a sample may have interrupted the unwinder with its lock held, and need only end. */
static void take_sample(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    void *frames[CAPACITY];
    bks_stop stop;
    (void)bks_backtrace_from(context, frames, CAPACITY, &stop);
    if (is_in_chain) {
        CHECK(stop == BKS_STOP_END_OF_STACK);
        samples_in_chain++;
    }
}

static void just_return(void *const *rest) { (void)rest; }

static void storm_beside_a_busy_jit(void) {
    pthread_t thread;
    uint8_t *code = foreign_map(UNIT_SIZE);
    const struct sigaction action = {.sa_sigaction = take_sample,
                                     .sa_flags = SA_SIGINFO | SA_RESTART};
    CHECK(!sigaction(SIGALRM, &action, NULL) && !pthread_create(&thread, NULL, churn, NULL));
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
    for (unsigned round = 0; samples_in_chain < 500; round++) {
        const unit u = write_unit(code, code + FOREIGN_PAGE, round);
        tell(unwinder.add, &u);
        is_in_chain = true;
        for (unsigned i = 0; i < 2000; i++)
            run_unit(&u, just_return);
        is_in_chain = false;
        tell(unwinder.remove, &u);
        CHECK(!pthread_kill(thread, SIGALRM));
    }
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    is_done = true;
    CHECK(!pthread_join(thread, NULL));
}

/* libgcc alone: objects that are the caller's own memory, with bases and with arrays of tables. */
static void callers_objects(void) {
    static const uint8_t encodings[] = {FOREIGN_TEXTREL, FOREIGN_DATAREL, FOREIGN_ABSOLUTE};
    const unit first = new_unit(0), second = new_unit(1);
    uint8_t *code = first.functions[0].code;
    for (unsigned round = 0; round < 12; round++) {
        uint8_t *objects = foreign_map(FOREIGN_PAGE), encoding = encodings[round % 3];
        uint8_t *table = foreign_map(FOREIGN_PAGE);
        const unit u = write_unit(code, table, round);
        uint8_t *text = code - 64, *data = code + FOREIGN_PAGE;
        uint8_t *base = encoding == FOREIGN_TEXTREL ? text : data;
        foreign_write_table(table, u.functions, UNIT_FUNCTIONS, encoding,
                            encoding ? (uintptr_t)base : 0);
        uint8_t *array[] = {second.table, NULL};
        unwinder.add_with_bases(table, objects, text, data);
        run_unit(&u, expect_whole);
        unwinder.add_array((void *)array, objects + 64);
        run_unit(&u, expect_whole);
        run_unit(&second, expect_whole);
        if (round % 2)
            run_unit(&u, expect_as_the_unwinder);
        CHECK(unwinder.remove_object((void *)array) && unwinder.remove_object(table));
        run_unit(&u, expect_stop);
        CHECK(!munmap(objects, FOREIGN_PAGE) && !munmap(table, FOREIGN_PAGE));
        run_unit(&second, expect_stop);
    }
}

#ifdef __x86_64__
static int steps, cut_short;

static void on_step(int signal) {
    (void)signal;
    const trace found = take_trace();
    steps++;
    cut_short += !is_whole(&found);
    /* Parts of the unwinder itself may have no table. */
    CHECK(is_whole(&found) || stops_at_chain(&found) || found.stop == BKS_STOP_NO_TABLE);
}

__attribute__((noinline)) static void toggle_stepping(void) {
    __asm__ volatile("pushf; .cfi_adjust_cfa_offset 8; xorq $0x100, (%%rsp);"
                     "popf; .cfi_adjust_cfa_offset -8" ::
                         : "memory", "cc");
}

static void change_the_lists(void *const *rest) {
    enum { ADDED = 24 }; /* enough to split and to merge a tree's nodes, and to grow LLVM's array */
    void *bases[3];
    (void)rest;
    toggle_stepping();
    for (size_t i = 0; i < ADDED; i++)
        tell(unwinder.add, &units[2 * i + 1]);
    (void)unwinder.find(units[24].functions[0].code + 1, (void *)bases);
    for (size_t i = 0; i < ADDED; i++)
        tell(unwinder.remove, &units[2 * i + 1]);
    toggle_stepping();
}

/* A walk at each instruction of the unwinder's writers. */
static void lists_in_mid_update(void) {
    for (unsigned i = 0; i < 50; i++)
        units[i] = new_unit(i);
    tell(unwinder.add, &units[24]);
    CHECK(!sigaction(SIGTRAP, &(struct sigaction){.sa_handler = on_step}, NULL));
    run_unit(&units[24], change_the_lists);
    printf("%d steps, %d cut short\n", steps, cut_short);
}
#endif

static void print_crash_trace(void *const *rest) {
    (void)rest;
    bks_crash_print_stack(
        NULL, &(bks_crash_options){.size = sizeof(bks_crash_options), .descriptor = STDOUT_FILENO});
}

static void crash_trace(void) {
    const unit u = new_unit(0);
    tell(unwinder.add, &u);
    run_unit(&u, print_crash_trace);
}

/* Half of the tables have been sorted, and some code lies in the program's data. */
static void parked(void) {
    void *bases[3];
    add_many();
    for (unsigned i = 0; i < MANY; i += 2)
        CHECK(unwinder.find(units[i].functions[0].code + 1, (void *)bases));
    for (unsigned i = 0; i < MANY; i += 4) {
        tell(unwinder.remove, &units[i]);
        units[i] = i == 28 ? unit_in_data() : new_unit(i + 1);
        tell(unwinder.add, &units[i]);
    }
    run_spread(0, park);
}

static void parked_without_tables(void) {
    const unit u = new_unit(0);
    run_unit(&u, park);
}

#define CASE(function) {#function, function}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {CASE(many_tables),
             CASE(replaced_code),
             CASE(freed_code),
             CASE(abandoned_walks),
             CASE(table_without_rules),
             CASE(code_in_the_programs_data),
             CASE(warm_walks),
             CASE(beside_a_busy_jit),
             CASE(storm_beside_a_busy_jit),
             CASE(callers_objects),
             CASE(crash_trace),
             CASE(parked),
             CASE(parked_without_tables),
#ifdef __x86_64__
             CASE(lists_in_mid_update)
#endif
};

int main(int count, char **arguments) {
    CHECK(count == 3);
    const unit before_loading = new_unit(0);
    run_unit(&before_loading, expect_stop);
    load(arguments[1]);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, arguments[2]) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return 2;
}
