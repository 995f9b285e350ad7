/* A Linux kernel's memory as a target. Link libbackstair-kernel.
 *
 * Each task is a thread whose id is its pid and whose handle is the address of its task_struct.
 * The task that panicked comes first, then the idle tasks, then the rest in the kernel's order. A
 * walk ends at the entry from user mode, where bks_cursor_outer_frame() gives the user PC and SP.
 * The states are "running" (on a CPU), "runnable", "sleeping", "blocked" (uninterruptible),
 * "idle", "stopped", "traced", "parked", "zombie" and "dead". */
#ifndef BACKSTAIR_KERNEL_H
#define BACKSTAIR_KERNEL_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

/* Every field is optional. */
typedef struct bks_kernel_options {
    size_t size;
    /* The kernel's debug file. It adds lines and inlined calls, and stands in for BTF and kallsyms
     * where the dump offers none. */
    const char *vmlinux;
    /* Folders in or below which to look for vmlinux and for modules' debug files. */
    const char *const *search;
    size_t search_count;
    /* The text of QEMU's `info registers -a`. It replaces the dump's own registers, if any. */
    const char *registers;
    /* For an x86-64 raw image that leaves out the PCI hole: how many bytes lie below the hole, or 0
     * to infer it. */
    uint64_t low_ram_size;
    /* Lists only the tasks for which it returns true. A refresh asks it again. It is not
     * told what a task waits for. */
    bool (*keep)(void *context, const bks_thread *task);
    void *keep_context;
    /* For bks_target_find_process(): where the processes' files may be, in place of `search`. A
     * live guest's processes are read in its pause if this is set, and otherwise not at all. */
    const struct bks_open_options *user;
    /* For bks_target_log() and bks_target_system() alone: no task is listed, and the kernel need
     * have no symbols or types. */
    bool log_only;
} bks_kernel_options;

/* Opens, read-only, an ELF vmcore, a kdump-compressed file, the flattened form of either, or a raw
 * image of RAM such as a QEMU guest's memory file. After such a guest has run on, call
 * bks_target_refresh(), which also drops `registers`.
 *
 * `path` may also be /proc/kcore, or name a live QEMU guest as "qmp:SOCKET", "gdb:SOCKET" or
 * "gdb:HOST:PORT". Such a guest is paused, read with its CPUs' registers, and left as it was;
 * bks_target_refresh() does so again. Meanwhile the calling thread blocks SIGINT, SIGTERM, SIGHUP,
 * SIGQUIT, SIGTSTP and each signal that has its default action, and gives up if one of the first
 * four arrives. `keep` must then return.
 *
 * Gives BKS_ERROR_NOT_FOUND if the file holds no kernel, and BKS_ERROR_MISSING_FILE if the kernel
 * needs `vmlinux`. Damage that leaves some tasks readable becomes a bks_target_warning().
 * `options` may be NULL, and is copied. Thread-safe. */
BKS_API bks_status bks_target_open_kernel(const char *path, const bks_kernel_options *options,
                                          bks_target **target, bks_error *error);

BKS_END_DECLS
#endif
