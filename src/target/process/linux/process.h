/* Another process on this machine.
 *
 * It is stopped just long enough to copy what a walk needs and what may change: registers, stacks,
 * the list of mappings and the JIT registries. Walks then run on the copies while it runs on. */
#ifndef BKS_TARGET_PROCESS_LINUX_PROCESS_H
#define BKS_TARGET_PROCESS_LINUX_PROCESS_H

#include <backstair/registry_format.h>
#include <backstair/unwind.h>
#include <sys/types.h>

#include "arch/cpu.h"
#include "registry/lookup.h"
#include "target/userspace/userspace.h"

/* A copy of some of the process's bytes. */
typedef struct bks_extent {
    uint64_t start, size;
    uint8_t *data;
} bks_extent;

/* Extents, and one block that holds their bytes. */
typedef struct bks_extents {
    bks_writer list; /* bks_extent, by address */
    bks_writer bytes;
} bks_extents;

typedef struct bks_node_copy {
    bks_extent extent;
    bks_registry_place place;
    bks_registry_node node;
} bks_node_copy;

typedef struct bks_record_extent {
    bks_extent extent; /* owns its bytes */
    bool is_final;     /* it was copied after its writer had finished it */
} bks_record_extent;

typedef struct bks_registry_copy {
    bks_extents heads;  /* anchors, and each registry's root and counters */
    bks_writer nodes;   /* bks_node_copy, by address */
    bks_writer records; /* bks_record_extent, by address */
    bool is_whole;
    bool has_changed;  /* at the last look */
    bool is_abandoned; /* then each thread is walked during the stop, to cache what it needs */
} bks_registry_copy;

typedef struct bks_process {
    bks_userspace space;
    pid_t id;
    pid_t
        reader; /* a thread that was alive at the last look, since the first one may have exited */
    int folder; /* /proc/ID, which a later process with the same ID does not inherit */
    int memory; /* /proc/ID/mem, or -1 */
    bool takes_snapshots, wants_stacks_only, may_disturb, is_stopped;
    bool reads_now;  /* the snapshot is not ready, and what is read must not become part of it */
    uint64_t own_id; /* in its own namespace */
    bks_writer auxv;
    bool switches_stacks; /* any thread's own stack may lead to another, as in Go */
    uint64_t pointer_auth_mask;
    bks_writer maps_text; /* holds the mappings' paths */
    bks_extents stacks, outer_stacks;
    bks_writer unstopped_stacks; /* bks_extent, by address; each owns its bytes */
    bks_map transferring;        /* by ID, the threads that were last seen in bks_is_transfer() */
    bks_map needed_stops;  /* by ID, what unstopped.c learned from stopping a blocked thread */
    uint64_t waits_left;   /* for running threads to block, in this snapshot */
    bool has_had_snapshot; /* there was an earlier snapshot */
    bks_registry_copy registry;
    bks_map pages;
} bks_process;

/* proc.c. Each `int` result is 0 or an errno value. */

/* Reads a file of the process's folder into `text`, with a NUL after it. */
int bks_proc_read(const bks_process *process, bks_writer *text, const char *format, ...)
    BKS_PRINTF(3, 4);

/* The number after a label such as "\nTgid:" in a status file, or -1. */
long bks_proc_field(const bks_writer *status, const char *label);

/* Appends a pid_t for each thread. */
int bks_proc_list_threads(const bks_process *process, bks_writer *ids);
size_t bks_proc_count_threads(const bks_process *process);

/* The state's letter, which is 'X' for a thread that is gone. `name` may be NULL. */
char bks_proc_thread_state(const bks_process *process, pid_t id, char name[16]);
static inline bool bks_state_is_dead(char state) { return state == 'Z' || state == 'X'; }

/* Gives ESRCH if process->reader has no memory. */
int bks_proc_read_mappings(bks_process *process);

/* denial.c: says why the process could not be read or traced, and what to change. */

bks_status bks_process_explain(const bks_process *process, pid_t thread, int number,
                               bks_error *error);

/* memory.c */

/* Reads the process as it is now. */
bks_status bks_process_read_now(const bks_process *process, uint64_t address, void *buffer,
                                size_t length);

/* Fills many extents with few system calls, and shortens each to what could be read. Every item of
 * the array begins with a bks_extent. */
void bks_process_gather(bks_process *process, void *items, size_t count, size_t item_size);

/* Gives each extent in the list its bytes. */
bks_status bks_extents_fill(bks_process *process, bks_extents *extents);
void bks_extents_deinit(bks_extents *extents);

/* Reads the copies, and the process itself where there are none. */
bks_status bks_process_read(void *context, uint64_t address, void *buffer, size_t length);
bool bks_process_was_copied(const bks_process *process, uint64_t address);

/* Caches a few pages from `address` up, short of `limit`. */
void bks_process_keep_pages(bks_process *process, uint64_t address, uint64_t limit);

/* registry_copy.c: brings the copy up to date. That is cheap if nothing has changed, and the
 * result is sure to be whole only if the process is stopped. */

bks_status bks_process_copy_registry(bks_process *process);
void bks_registry_copy_deinit(bks_registry_copy *copy);

/* stacks.c */

/* Does ahead of the stop what need not wait for it. */
void bks_process_prepare_stacks(bks_process *process);
bks_status bks_process_copy_stacks(bks_process *process);

/* tracer.c: stops every thread, sets space.threads, calls `work`, and resumes them. */

typedef bks_status (*bks_stopped_work)(bks_process *process, bks_error *error);
bks_status bks_process_stop_for(bks_process *process, bks_stopped_work work, bks_error *error);

/* system_call.c */

/* Keeps our stop from ending the thread's wait with EINTR, where that can be done. */
void bks_restart_wait(bks_arch arch, pid_t id, const uint64_t *register_set);

/* What /proc shows of a thread that sleeps in the kernel. */
typedef struct bks_sleep {
    int64_t call; /* or -1, and then the arguments are unknown */
    uint64_t arguments[BKS_CALL_ARGUMENTS];
    uint64_t sp, pc;
} bks_sleep;

/* These return false if the thread is running. */
bool bks_read_sleep(const bks_process *process, uint64_t id, bks_sleep *sleep);
bool bks_read_sleeping_registers(const bks_process *process, bks_thread *thread);

void bks_take_sleep(bks_arch arch, const bks_sleep *sleep, bks_thread *thread);

/* False only if the kernel is sure to go on with the call as if nothing had happened. */
bool bks_stop_may_disturb(const bks_process *process, uint64_t id, const bks_sleep *sleep);

/* Whether the call moves bytes, and returns short if a stop comes when it has moved some. */
bool bks_is_transfer(const bks_sleep *sleep);

/* frame_pointer.c: what the frame pointer must hold at the cursor's frame, if its function's code
 * keeps that at a fixed distance from the SP there. */

bool bks_derive_frame_pointer(const bks_cpu *cpu, const bks_cursor *cursor, uint64_t *fp);

/* transfers.c */

/* Before the stop: finds the running threads that are in the middle of a transfer. */
void bks_process_find_transfers(bks_process *process);

/* As bks_read_sleep(), but it waits a little for a thread that is in the middle of one. */
bool bks_find_sleep(bks_process *process, uint64_t id, bks_sleep *sleep);

/* How often the thread has blocked, or UINT64_MAX if that is not known. */
uint64_t bks_count_sleeps(const bks_process *process, uint64_t id);

/* unstopped.c */

/* If a stop could disturb the thread, reads it without one and sets is_unstopped. */
bks_status bks_process_read_unstopped(bks_process *process, bks_user_thread *thread);

/* During the stop: warns of those whose copies may no longer fit the JIT registry's, and notes the
 * frame pointers of those that had to be stopped. */
void bks_process_check_unstopped(bks_process *process);

void bks_process_forget_unstopped(bks_process *process);

#endif
