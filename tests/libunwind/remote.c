/* Walks of a child, through _UPT_* and through accessors of our own. */
#include <dlfcn.h>
#include <libunwind-ptrace.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

static pid_t child;
static unw_addr_space_t space;
static void *tracee;
static int lookups, releases;

FRAME static long stop_here(void) {
    __asm__ volatile("int3");
    return 0;
}

FRAME static void start_child(unw_accessors_t *accessors, unw_cursor_t *cursor) {
    int status;
    CHECK((child = fork()) >= 0);
    if (!child) {
        CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
        _exit((int)hold_rbx(stop_here));
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    CHECK(ptrace(PTRACE_SETOPTIONS, child, NULL, (long)PTRACE_O_EXITKILL) == 0);
    CHECK((space = unw_create_addr_space(accessors, 0)) && (tracee = _UPT_create(child)));
    CHECK(unw_init_remote(cursor, space, tracee) == 0);
}

static void traced(void) {
    unw_cursor_t cursor;
    start_child(&_UPT_accessors, &cursor);
    print_trace(&cursor);
}

static void resume(void) {
    unw_cursor_t cursor;
    unw_save_loc_t place;
    unw_word_t value;
    int status;
    start_child(&_UPT_accessors, &cursor);
    step_to(&cursor, "hold_rbx");
    CHECK(unw_get_save_loc(&cursor, UNW_X86_64_RBX, &place) == 0);
    CHECK(place.type == UNW_SLT_REG && place.u.regnum == UNW_X86_64_RBX);
    CHECK(get(&cursor, UNW_X86_64_RBX) == 7 && unw_set_reg(&cursor, UNW_X86_64_RBX, 40) == 0);
    CHECK(_UPT_access_reg(space, UNW_X86_64_RBX, &value, 0, tracee) == 0 && value == 40);

    unw_cursor_t outer = cursor;
    CHECK(unw_step(&outer) > 0 && unw_set_reg(&outer, UNW_X86_64_RBX, 99) == 0);
    CHECK(unw_get_save_loc(&outer, UNW_X86_64_RBX, &place) == 0 && place.type == UNW_SLT_MEMORY);
    CHECK(_UPT_access_mem(space, place.u.addr, &value, 0, tracee) == 0 && value == 99);

    CHECK(unw_set_reg(&cursor, UNW_REG_EH, 2) == 0 && unw_resume(&cursor) == 0);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    child = 0;
    printf("%d\n", WEXITSTATUS(status));
}

static int count_lookup(unw_addr_space_t from, unw_word_t ip, unw_proc_info_t *info, int need,
                        void *arg) {
    lookups++;
    return _UPT_find_proc_info(from, ip, info, need, arg);
}

static void print_whether_a_walk_asks(void) {
    unw_cursor_t cursor;
    lookups = 0;
    CHECK(unw_init_remote(&cursor, space, tracee) == 0);
    step_to(&cursor, "start_child");
    printf("%d ", lookups > 0);
}

static void caching(void) {
    unw_cursor_t cursor;
    unw_accessors_t accessors = _UPT_accessors;
    accessors.find_proc_info = count_lookup;
    start_child(&accessors, &cursor);
    print_whether_a_walk_asks();
    print_whether_a_walk_asks();
    CHECK(unw_set_caching_policy(space, UNW_CACHE_GLOBAL) == 0);
    CHECK(unw_set_cache_size(space, 1 << 20, 0) == 0);
    print_whether_a_walk_asks();
    print_whether_a_walk_asks();
    unw_flush_cache(space, 0, 0);
    print_whether_a_walk_asks();
}

/* The child is a fork, so its tables lie where ours do. */
static int give_table(unw_addr_space_t from, unw_word_t ip, unw_proc_info_t *info, int need,
                      void *arg) {
    enum { COUNT_OFFSET = 8, TABLE_OFFSET = 12 };
    static unw_dyn_info_t table;
    struct dl_find_object found;
    (void)from, (void)need, (void)arg;
    if (_dl_find_object((void *)ip, &found) != 0)
        return -UNW_ENOINFO;
    uintptr_t header = (uintptr_t)found.dlfo_eh_frame;
    table = (unw_dyn_info_t){
        .format = lookups++ % 2 ? UNW_INFO_FORMAT_TABLE : UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {0, header, *(uint32_t *)(header + COUNT_OFFSET), header + TABLE_OFFSET}};
    *info = (unw_proc_info_t){
        .format = table.format, .unwind_info = &table, .unwind_info_size = sizeof table};
    return 0;
}

static void count_release(unw_addr_space_t from, unw_proc_info_t *info, void *arg) {
    (void)from, (void)info, (void)arg;
    releases++;
}

static void whole_tables(void) {
    unw_cursor_t cursor;
    unw_accessors_t accessors = _UPT_accessors;
    accessors.find_proc_info = give_table;
    accessors.put_unwind_info = count_release;
    start_child(&accessors, &cursor);
    step_to(&cursor, "_start");
    printf("%d %d\n", unw_step(&cursor), lookups == releases);
}

static int refuse(unw_addr_space_t from, unw_word_t ip, unw_proc_info_t *info, int need,
                  void *arg) {
    (void)from, (void)ip, (void)info, (void)need, (void)arg;
    return -UNW_ESTOPUNWIND;
}

static void refusal(void) {
    unw_cursor_t cursor;
    start_child(&_UPT_accessors, &cursor);
    unw_get_accessors(space)->find_proc_info = refuse;
    printf("%d %d\n", unw_step(&cursor), !unw_create_addr_space(&_UPT_accessors, __BIG_ENDIAN));
}

int main(int argc, char **argv) {
    static const scene scenes[] = {{"traced", traced},   {"resume", resume},
                                   {"caching", caching}, {"whole_tables", whole_tables},
                                   {"refusal", refusal}, {0}};
    run_scene(scenes, argc, argv);
    CHECK(!child || (kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child));
    _UPT_destroy(tracee);
    unw_destroy_addr_space(space);
    return 0;
}
