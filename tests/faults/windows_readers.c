/* starved_readers.exe PID
 *
 * Takes a snapshot of another process while each call for a resource fails in turn. A snapshot that
 * does not complain must be the same as an undisturbed one, and must hold its stacks. */
#include <backstair/open.h>
#include <backstair/unwind.h>
#include <malloc.h>

#include "space/target.h"
#include "support/faults.h"
#include "target/process/windows/process.h"
#include "windows/check.h"

typedef struct facts {
    char text[1 << 14];
    size_t size;
} facts;

static void add_fact(facts *to, const char *text, uint64_t number) {
    size_t room = sizeof to->text - to->size;
    int size = snprintf(to->text + to->size, room, "%s %" PRIx64 "\n", text ? text : "-", number);
    CHECK(size > 0 && (size_t)size < room);
    to->size += (size_t)size;
}

static bks_status add_module(void *context, const bks_module *module) {
    add_fact(context, module->name, module->start);
    add_fact(context, module->path, module->end);
    return BKS_OK;
}

static void describe(bks_target *target, facts *out) {
    const bks_process *process = target->context;
    add_fact(out, "pages kept", process->pages.count);
    CHECK_OK(bks_target_each_module(target, add_module, out, &error));
    CHECK_OK(bks_target_each_region(target, add_module, out, &error));
    bks_thread thread = {.size = sizeof thread};
    for (size_t i = 0; bks_target_thread(target, i, &thread) == BKS_OK; i++) {
        bks_cursor cursor;
        CHECK_OK(bks_cursor_init_thread(&cursor, target, &thread, 0));
        do
            add_fact(out, thread.name, bks_cursor_pc(&cursor));
        while (bks_cursor_step(&cursor) == BKS_OK);
        add_fact(out, bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)), thread.id);
    }
}

/* Returns false if it complained. */
static bool take_snapshot(uint64_t pid, facts *out) {
    bks_target *target;
    bks_error failure;
    bks_status status = bks_target_open_process(pid, NULL, &target, &failure);
    faults_disarm();
    if (status != BKS_OK) {
        CHECK(faults_struck() && *failure.message);
        return false;
    }
    bool is_quiet = !bks_target_warning(target, 0);
    *out = (facts){0};
    describe(target, out);
    bks_target_destroy(target);
    return is_quiet;
}

static size_t heap_blocks(void) {
    size_t count = 0;
    for (_HEAPINFO block = {0}; _heapwalk(&block) == _HEAPOK;)
        count += block._useflag == _USEDENTRY;
    return count;
}

int main(int count, char **arguments) {
    static facts undisturbed, found;
    if (count != 2)
        return 2;
    const uint64_t pid = strtoull(arguments[1], NULL, 10);
    CHECK(take_snapshot(pid, &undisturbed));
    (void)fputs(undisturbed.text, stdout);
    const size_t blocks = heap_blocks();
    const HANDLE handles = probe_handles();
    CHECK(blocks);
    long complaints = 0;
    for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
        for (long position = 0; !position || faults_struck(); position++) {
            faults_arm(FAULT_MEMORY | FAULT_MAPPING | FAULT_FILE, position, keeps_failing);
            if (!take_snapshot(pid, &found))
                complaints++;
            else if (strcmp(found.text, undisturbed.text) != 0)
                FAIL("at call %ld, this differs in silence:\n%s", position, found.text);
            CHECK_EQUAL(heap_blocks(), blocks);
            CHECK_EQUAL((uintptr_t)probe_handles(), (uintptr_t)handles);
        }
    }
    printf("complaints %ld\n", complaints);
    return 0;
}
