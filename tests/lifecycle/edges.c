/* edges SCENE PLUG-IN FOLDER: one promise of docs/lifecycle.md in each scene. */
#include <backstair/crash.h>
#include <backstair/roots.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "unit.h"

enum { PAGE = 4096, MIB = 1 << 20, CANNOT_HERE = 77 };

static bks_jit *jit;
static unit first;
static const char *plugin_path, *folder;

static void start(bks_jit_options options) {
    options.size = sizeof options;
    options.directory = folder;
    MUST(bks_jit_create(&options, &jit, &error));
    MUST(unit_add(jit, 0, 1, &first, &error));
}

static void use_the_jit(void) {
    unit u;
    MUST(unit_add(jit, 0, 2, &u, &error));
    MUST(unit_patch(&u, 3, &error));
    unit_check_value(&u);
    check_walk(ON_THIS_STACK, &u.region.code.address, 1);
    MUST(bks_jit_retire(jit, &u.region, 1, &error));
}

static void *in_a_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, run, argument) && !pthread_join(thread, &result));
    return result;
}

/* The child has no room for a copy of the code, and needs none to run it. */
static void fork_without_memory(void) {
    start((bks_jit_options){0});
    unit large;
    MUST(unit_add(jit, (size_t)16 * MIB, 2, &large, &error));
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_AS, &limit) &&
          !setrlimit(RLIMIT_AS, &(struct rlimit){1, limit.rlim_max}));
    pid_t child = fork();
    if (!child) {
        CHECK(unit_patch(&large, 3, NULL) == BKS_ERROR_NO_MEMORY);
        unit_check_value(&large);
        (void)bks_jit_retire(jit, &first.region, 1, NULL);
        bks_jit_destroy(jit);
        _exit(0);
    }
    wait_for_success(child);
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    unit_check_value(&first);
    unit_check_value(&large);
    use_the_jit();
}

static void fork_without_handlers(void) {
    start((bks_jit_options){0});
    pid_t child = _Fork();
    if (!child) {
        MUST(unit_patch(&first, 2, &error));
        use_the_jit();
        bks_jit_destroy(jit);
        _exit(0);
    }
    wait_for_success(child);
    unit_check_value(&first);
}

static void fork_with_an_open_region(void) {
    start((bks_jit_options){0});
    bks_region open = relay_reserve(jit);
    const bks_description description = relay_description("open");
    pid_t child = fork();
    if (child)
        wait_for_success(child);
    MUST(bks_jit_commit(jit, &open, &description, 1, &error));
    check_walk(ON_THIS_STACK, &open.code.address, 1);
    bks_jit_destroy(jit);
}

static void calls_in_fork_handlers(void) {
    CHECK(!pthread_atfork(use_the_jit, use_the_jit, use_the_jit));
    start((bks_jit_options){0});
    CHECK(!pthread_atfork(use_the_jit, use_the_jit, use_the_jit));
    pid_t child = fork();
    if (child)
        wait_for_success(child);
    unit_check_value(&first);
}

static _Atomic enum { IDLE, ARMED, FORKING, WRITING } race;

/* A commit of BKS_BACKING_PAGES calls this with the writers' lock held. */
int mprotect(void *addr, size_t len, int prot) {
    if (race == FORKING && (prot & PROT_EXEC)) {
        race = WRITING;
        usleep(100000);
    }
    return (int)syscall(SYS_mprotect, addr, len, prot);
}

static void wait_for_the_writer(void) {
    if (race == ARMED)
        for (race = FORKING; race != WRITING;)
            usleep(1000);
}

/* This runs before the library's constructor, so its handler runs after the library's. */
static void register_early(void) { pthread_atfork(wait_for_the_writer, NULL, NULL); }
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = register_early;

static void *write_during_the_fork(void *unused) {
    while (race != FORKING)
        usleep(1000);
    use_the_jit();
    return unused;
}

static void fork_behind_a_writer(void) {
    start((bks_jit_options){.backing = BKS_BACKING_PAGES});
    race = ARMED;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, write_during_the_fork, NULL));
    pid_t child = fork();
    use_the_jit();
    if (!child)
        _exit(0);
    wait_for_success(child);
    CHECK(!pthread_join(thread, NULL));
}

static void *use_while_cancelled(void *has_finished) {
    pthread_cancel(pthread_self());
    start((bks_jit_options){.publish = BKS_PUBLISH_JITDUMP | BKS_PUBLISH_GDB});
    use_the_jit();
    *(bool *)has_finished = true;
    pthread_testcancel();
    return NULL;
}

static void cancel_a_writer(void) {
    bool has_finished = false;
    CHECK(in_a_thread(use_while_cancelled, &has_finished) == PTHREAD_CANCELED && has_finished);
    use_the_jit();
}

static void *crash_while_cancelled(void *nowhere) {
    pthread_cancel(pthread_self());
    *(volatile int *)nowhere = 0;
    return NULL;
}

static void cancel_a_crash(void) {
    MUST(bks_crash_install_handler(NULL, &error));
    in_a_thread(crash_while_cancelled, (void *)8);
}

static void recurse_through_a_relay(void) {
    relay_run((void *[]){first.region.code.address, (void *)recurse_through_a_relay});
    CHECK(!"the stack is endless");
}

static void overflow(void) {
    start((bks_jit_options){0});
    MUST(bks_crash_install_handler(NULL, &error));
    recurse_through_a_relay();
}

static jmp_buf way_out;

static void leave_diagnostic(void *context, const char *message) {
    (void)context, (void)message;
    use_the_jit();
    longjmp(way_out, 1);
}

static void jump_from_a_diagnostic(void) {
    start((bks_jit_options){.diagnostic = leave_diagnostic});
    bks_region region = relay_reserve(jit);
    const bks_description without_table = {.size = sizeof without_table, .name = "bare"};
    if (!setjmp(way_out)) {
        MUST(bks_jit_commit(jit, &region, &without_table, 1, &error));
        CHECK(!"there is a diagnostic");
    }
    CHECK(is_in_a_region(region.code.address));
    use_the_jit();
}

static void jumps_do_not_stop_freeing(void) {
    start((bks_jit_options){0});
    for (long i = 0; i < 200; i++)
        jump_out_of_a_walk(first.region.code.address, 20000 + 100 * i);
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < 5000; i++)
        use_the_jit();
    CHECK(mallinfo2().uordblks < before + 100000);
}

static void reload(void) {
    start((bks_jit_options){0});
    for (int i = 0; i < 40; i++) {
        plugin p = plugin_load(plugin_path);
        void *relay = p.relay;
        CHECK(((bool (*)(void *))dlsym(p.handle, "plugin_sees"))(first.region.code.address));
        check_walk(ON_THIS_STACK, (void *[]){relay, first.region.code.address}, 2);
        plugin_unload(&p, i % 2);
        CHECK(!dlopen(plugin_path, RTLD_NOW | RTLD_NOLOAD) && !is_in_a_region(relay));
    }
}

static void deny_write_execute(void) {
    enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };
    if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0))
        _exit(CANNOT_HERE);
    void *page = mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(page, PAGE, PROT_EXEC) && errno == EACCES);
    start((bks_jit_options){.publish = BKS_PUBLISH_GDB});
    pid_t child = fork();
    MUST(unit_patch(&first, child, &error));
    use_the_jit();
    if (child)
        wait_for_success(child);
    unit_check_value(&first);
}

static void *walk_everywhere(void *first_place) {
    for (int i = 0; i < 2 * PLACES; i++)
        check_walk((*(place *)first_place + i) % PLACES, &first.region.code.address, 1);
    return NULL;
}

static void first_walks(void) {
    start((bks_jit_options){0});
    for (place where = 0; where < PLACES; where++) {
        pid_t child = fork();
        if (!child) {
            walk_everywhere(&where);
            _exit(0);
        }
        wait_for_success(child);
        in_a_thread(walk_everywhere, &where);
    }
}

__attribute__((noinline)) static bks_stop walk_with_a_page_protected(void *page) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, BKS_WALK_CHECK_PAGES);
    CHECK(!mprotect(page, PAGE, PROT_NONE));
    while (bks_cursor_step(&cursor) == BKS_OK) {
    }
    bks_crash_print_stack(NULL, NULL);
    CHECK(!mprotect(page, PAGE, PROT_READ | PROT_WRITE));
    return bks_cursor_stop(&cursor, NULL, NULL);
}

__attribute__((noinline)) static void protect_own_return_address(void) {
    volatile char distance[2 * PAGE];
    distance[0] = 0;
    uintptr_t slot = (uintptr_t)__builtin_frame_address(0) + sizeof(void *);
    CHECK(walk_with_a_page_protected((void *)(slot & -(uintptr_t)PAGE)) == BKS_STOP_UNMAPPED);
    (void)distance[0];
}

static void *walk_below_a_protected_page(void *unused) {
    volatile char distance[2 * PAGE];
    distance[0] = 0;
    check_walk(ON_THIS_STACK, &first.region.code.address, 1);
    protect_own_return_address();
    return distance[0] ? NULL : unused;
}

static void protected_page(void) {
    start((bks_jit_options){0});
    in_a_thread(walk_below_a_protected_page, NULL);
}

static void unstarted_fiber(void) {
    static char stack[SIDE_STACK];
    ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&fiber, use_the_jit, 0);
    for (uint32_t flags = 0; flags <= BKS_WALK_RETURN_ADDRESS; flags += BKS_WALK_RETURN_ADDRESS) {
        bks_cursor cursor;
        bks_cursor_init_context(&cursor, &fiber, flags);
        MUST(bks_roots_scan(&cursor, stack + sizeof stack, NULL, NULL, &error));
    }
}

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
    static const relay_scene scenes[] = {SCENE(fork_without_memory),
                                         SCENE(fork_without_handlers),
                                         SCENE(fork_with_an_open_region),
                                         SCENE(calls_in_fork_handlers),
                                         SCENE(fork_behind_a_writer),
                                         SCENE(cancel_a_writer),
                                         SCENE(cancel_a_crash),
                                         SCENE(overflow),
                                         SCENE(jump_from_a_diagnostic),
                                         SCENE(jumps_do_not_stop_freeing),
                                         SCENE(reload),
                                         SCENE(deny_write_execute),
                                         SCENE(first_walks),
                                         SCENE(protected_page),
                                         SCENE(unstarted_fiber)};
    for (size_t i = 0; argc == 4 && i < sizeof scenes / sizeof *scenes; i++) {
        if (!strcmp(argv[1], scenes[i].name)) {
            plugin_path = argv[2];
            folder = argv[3];
            scenes[i].run();
            return 0;
        }
    }
    return 2;
}
