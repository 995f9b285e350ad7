/* The built-in targets. Close each with bks_target_destroy(). */
#ifndef BACKSTAIR_OPEN_H
#define BACKSTAIR_OPEN_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

enum {
    /* Read a process's memory and modules as they are now, and neither stop it nor list its
     * threads. For a caller that traces the process itself and has its registers. */
    BKS_OPEN_NO_STOP = 1,
    /* The caller will walk the threads, and not list the JIT regions. A process whose JIT is large
     * and busy is then stopped for less time, and a list of its regions may fail. */
    BKS_OPEN_STACKS_ONLY = 2,
    /* Linux: never stops a thread that is blocked in a call which a stop could cut short. Only its
     * PC, SP and the call's arguments are then known, so its trace may end early. Without this flag
     * such a thread is stopped where its trace cannot be had otherwise. */
    BKS_OPEN_NO_DISTURB = 4
};

struct bks_kernel_options;

/* What `fetch` below is asked for: a Windows image or PDB that no folder holds. It may grow. */
typedef struct bks_wanted_file {
    /* A symbol store has it at name/key/name. Each is one plain name on any host, but `name` comes
     * from the target, so escape it for a URL or for display. */
    const char *name, *key;
    /* Gives BKS_OK if the file at `path` is the one, so call it before you keep a download. */
    bks_status (*check)(const struct bks_wanted_file *wanted, const char *path, bks_error *error);
} bks_wanted_file;

/* Every field is optional. */
typedef struct bks_open_options {
    size_t size;
    uint32_t flags;            /* BKS_OPEN_*, which a dump ignores */
    const char *executable;    /* the program, where the dump does not name it */
    const char *sysroot;       /* put before the paths that the dump names */
    const char *const *search; /* more folders of binaries */
    size_t search_count;
    /* For bks_target_open(), if the file proves to be a kernel's dump; see kernel.h. Without it,
     * `executable` stands for vmlinux, and `search` is searched. */
    const struct bks_kernel_options *kernel;
    /* Gets a file from elsewhere, such as a symbol server, when a walk or a symbolizer first needs
     * it. Returns its path, which must last until the next call, or NULL. It must return, and may
     * use the target only for bks_target_warn(). */
    const char *(*fetch)(void *context, const bks_wanted_file *wanted);
    void *fetch_context;
} bks_open_options;

/* In each, `options` may be NULL, and is copied. A file must not shrink while its target lasts. */

/* Takes a snapshot of every thread of another process, which then runs on as it was.
 * bks_target_refresh() takes a new one. Thread-safe. */
BKS_API bks_status bks_target_open_process(uint64_t pid, const bks_open_options *options,
                                           bks_target **target, bks_error *error);

/* Opens a core, a minidump or a kernel's dump, whichever the file holds; bks_target_kind() then
 * says which. Gives BKS_ERROR_NOT_FOUND if it is none of them. It takes a live guest too; see
 * kernel.h.
 *
 * On Linux the dump may be compressed, and `path` may name a pipe, or be "-" for the standard
 * input. Those are unpacked into a nameless file in $TMPDIR or /var/tmp, and need libarchive. A
 * kernel's dump needs libbackstair-kernel. Each is loaded when it is first needed, but a program
 * that links libbackstair statically must link libbackstair-kernel itself. Thread-safe. */
BKS_API bks_status bks_target_open(const char *path, const bks_open_options *options,
                                   bks_target **target, bks_error *error);

/* A Linux process's ELF core, on any host. Thread-safe. */
BKS_API bks_status bks_target_open_core(const char *path, const bks_open_options *options,
                                        bks_target **target, bks_error *error);

/* The minidump of a Windows x64 process, or of a Linux one on x86-64 or AArch64, on any host.
 * Thread-safe. */
BKS_API bks_status bks_target_open_minidump(const char *path, const bks_open_options *options,
                                            bks_target **target, bks_error *error);

BKS_END_DECLS
#endif
