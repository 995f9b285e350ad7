#include "story.h"

#include <stdlib.h>
#include <string.h>

#include "arch/cpu.h"
#include "base/map.h"
#include "json.h"
#include "text.h"

enum { NS_PER_MS = 1000000, MS_PER_SECOND = 1000, REGISTERS_PER_LINE = 4 };

static bool is_answered(bks_status status) {
    if (status == BKS_ERROR_NO_MEMORY)
        cli_allocated(NULL);
    return status == BKS_OK;
}

story_boundary *story_find_boundary(const bks_cursor *cursor) {
    bks_interruption about = {.size = sizeof about};
    if (!is_answered(bks_cursor_interruption(cursor, &about)))
        return NULL;
    story_boundary *found = cli_resize(NULL, 1, sizeof *found);
    *found = (story_boundary){.arch = bks_target_arch(bks_cursor_target(cursor)), .about = about};
    bks_registers *registers = &found->registers;
    for (int number = 0; number < (int)bks_cpu_for(found->arch, false)->general_count; number++)
        if (bks_cursor_get(cursor, number, &registers->value[number]) == BKS_OK)
            registers->known |= BKS_BIT(number);
    return found;
}

static void print_system(const bks_system *system) {
    fputs("Linux ", stdout);
    text_print(stdout, system->release);
    if (system->has_kaslr_offset)
        printf(", KASLR offset 0x%" PRIx64, system->kaslr_offset);
    if (system->taint)
        printf(*system->taint ? ", tainted: %s" : ", not tainted%s", system->taint);
    putchar('\n');
    if (system->panic) {
        fputs("Panic: ", stdout);
        text_print(stdout, system->panic);
        putchar('\n');
    }
}

static void remember_name(bks_map *names, uint64_t id, const char *name) {
    if (name && !bks_map_put(names, id, bks_pointer(bks_address(name))))
        cli_allocated(NULL);
}

/* Each cycle once. A filter may have left out some of its tasks, and so their names. */
static void print_deadlocks(const trace_set *set) {
    bks_map names = {0};
    for (const trace *t = set->traces; t < set->traces + set->count; t++) {
        if (t->thread.deadlock_count) {
            remember_name(&names, t->thread.id, t->thread.name);
            remember_name(&names, t->thread.lock_owner, t->thread.lock_owner_name);
        }
    }
    for (const trace *t = set->traces; t < set->traces + set->count; t++) {
        const bks_thread *first = &t->thread;
        if (!first->deadlock_count || !bks_map_get(&names, first->id))
            continue;
        fputs("Deadlock: ", stdout);
        for (size_t i = 0; i < first->deadlock_count; i++) {
            trace_print_identity(first->deadlock[i], bks_map_remove(&names, first->deadlock[i]));
            fputs(" -> ", stdout);
        }
        printf("%" PRIu64 "\n", first->id);
    }
    bks_map_deinit(&names, NULL);
}

void story_print_header(const trace_set *set) {
    bks_system system = {.size = sizeof system};
    if (!is_answered(bks_target_system(set->target, &system)))
        return;
    print_system(&system);
    print_deadlocks(set);
    fputs(set->count ? "\n" : "", stdout);
}

void story_print_time(const bks_thread *thread) {
    uint64_t time = thread->waited_ns / NS_PER_MS;
    if (thread->waited_ns)
        printf(" for %" PRIu64 ".%03" PRIu64 " s", time / MS_PER_SECOND, time % MS_PER_SECOND);
}

void story_print_locks(const trace *t) {
    for (const trace *twin = t; twin; twin = twin->twin) {
        const bks_thread *thread = &twin->thread;
        if (!thread->lock_kind)
            continue;
        fputs("  ", stdout);
        if (t->twin)
            printf("%" PRIu64 " ", thread->id);
        printf("waits for the %s at 0x%" PRIx64, thread->lock_kind, thread->lock);
        if (thread->lock_owner_name) {
            fputs(", held by ", stdout);
            trace_print_identity(thread->lock_owner, thread->lock_owner_name);
        }
        puts(thread->deadlock_count ? ", in a deadlock" : "");
    }
}

void story_print_boundary(const trace *t, const story_boundary *boundary) {
    const bks_interruption *about = &boundary->about;
    if (!about->kind)
        return;
    printf("  -- %s", strcmp(about->kind, "nmi") ? about->kind : "NMI");
    if (about->has_fault_address && !t->twin)
        printf(": fault at address 0x%" PRIx64, about->fault_address);
    puts(" --");
}

static void print_register(size_t index, const char *name, uint64_t value) {
    if (index % REGISTERS_PER_LINE == 0)
        fputs(index ? "\n     " : "     ", stdout);
    printf(" %6s %016" PRIx64, name, value);
}

void story_print_registers(const trace *t, const story_boundary *boundary) {
    if (t->twin)
        return;
    size_t count = 0;
    for (uint64_t left = boundary->registers.known; left; left &= left - 1) {
        unsigned number = bks_lowest_bit(left);
        print_register(count++, bks_register_name(boundary->arch, (int)number),
                       boundary->registers.value[number]);
    }
    if (boundary->about.flags_name)
        print_register(count, boundary->about.flags_name, boundary->about.flags);
    putchar('\n');
}

void story_print_system_json(bks_target *target) {
    bks_system system = {.size = sizeof system};
    if (!is_answered(bks_target_system(target, &system)))
        return;
    json_string("release", system.release);
    if (system.has_kaslr_offset)
        json_address("kaslr_offset", system.kaslr_offset);
    json_string("taint", system.taint);
    json_string("panic", system.panic);
}

void story_print_wait_json(const bks_thread *thread) {
    if (thread->waited_ns)
        json_unsigned("waited_ms", thread->waited_ns / NS_PER_MS);
    if (!thread->lock_kind)
        return;
    json_begin_object("lock");
    json_string("kind", thread->lock_kind);
    json_address("address", thread->lock);
    if (thread->lock_owner_name)
        json_unsigned("owner", thread->lock_owner);
    json_string("owner_name", thread->lock_owner_name);
    json_end_object();
    if (!thread->deadlock_count)
        return;
    json_begin_array("deadlock");
    for (size_t i = 0; i < thread->deadlock_count; i++)
        json_unsigned(NULL, thread->deadlock[i]);
    json_end_array();
}

void story_print_boundary_json(const story_boundary *boundary) {
    json_string("interrupted_by", boundary->about.kind);
    if (boundary->about.has_fault_address)
        json_address("fault_address", boundary->about.fault_address);
    json_begin_object("registers");
    for (uint64_t left = boundary->registers.known; left; left &= left - 1)
        json_address(bks_register_name(boundary->arch, (int)bks_lowest_bit(left)),
                     boundary->registers.value[bks_lowest_bit(left)]);
    if (boundary->about.flags_name)
        json_address(boundary->about.flags_name, boundary->about.flags);
    json_end_object();
}
