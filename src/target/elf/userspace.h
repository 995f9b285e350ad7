/* What a live Linux process and an ELF core share: mappings, the ELF images in them, threads and
 * warnings. Each of the two embeds a bks_userspace as its first member and supplies the memory. */
#ifndef BKS_TARGET_ELF_USERSPACE_H
#define BKS_TARGET_ELF_USERSPACE_H

#include <backstair/open.h>

#include "base/error.h"
#include "base/map.h"
#include "base/warnings.h"

#define BKS_VDSO_NAME "[vdso]"

enum { BKS_SMALL_PAGE = 4096, BKS_LONGEST_PATH = 4096 };

enum {
    BKS_MAPPING_CODE = 1,
    BKS_MAPPING_NOT_CODE = 2, /* neither is set where a core does not say */
    BKS_MAPPING_SHARED = 4,
    BKS_MAPPING_NO_ACCESS = 8
};

typedef struct bks_mapping {
    uint64_t start, end;
    uint64_t offset;
    uint64_t inode;   /* or 0 */
    const char *path; /* "" if anonymous */
    unsigned flags;   /* BKS_MAPPING_* */
} bks_mapping;

typedef struct bks_user_thread {
    bks_thread thread;
    uint64_t thread_pointer;        /* or 0 */
    uint64_t stack_low, stack_high; /* both 0 unless the SP is on the thread's own stack */
    char name[16];
} bks_user_thread;

typedef struct bks_userspace bks_userspace;
typedef struct bks_image bks_image;

struct bks_userspace {
    bks_target *target;
    bks_arch arch;
    /* The target's own bytes: never those of a file that stands in for them. */
    bks_status (*read)(bks_userspace *space, uint64_t address, void *buffer, size_t length);
    /* Whether the address is mapped, but not so that it can run. */
    bool (*is_data)(const bks_userspace *space, uint64_t address);
    /* Live only: whether `path` is the very file with this inode number. */
    bool (*has_inode)(const char *path, uint64_t inode);
    char proc[32];       /* live only: "/proc/ID" */
    uint64_t pid;        /* a core only: the process's, or 0 */
    uint64_t entry;      /* an address in the main program, or 0 */
    uint64_t main_stack; /* an address on the first thread's stack, or 0 */

    char *executable, *sysroot; /* or NULL */
    bks_writer search;          /* char * */
    bks_writer mappings;        /* bks_mapping, by address */
    bks_writer images;          /* bks_image *, by address */
    bks_writer threads;         /* bks_user_thread */
    bks_writer warnings;        /* char * */
    bks_map file_uses;          /* see target/file_uses.h */

    uint64_t export_bytes;       /* read so far, for all images; see exports.c */
    struct bks_foreign *foreign; /* see target/foreign/foreign.h */
};

/* Copies the options into a zeroed space. Call bks_userspace_deinit() after a failure too. */
bks_status bks_userspace_init(bks_userspace *space, const bks_open_options *options,
                              unsigned *flags, bks_error *error);
void bks_userspace_deinit(bks_userspace *space);

/* Samples a range whose size the target states, so that a damaged one fails before it costs memory.
 * It asks what bks_target_read() would give. */
bool bks_userspace_seems_to_hold(bks_userspace *space, uint64_t address, uint64_t size);

/* The accessors for modules, threads and warnings, whose context is the space. */
bks_accessors bks_userspace_accessors(const bks_userspace *space, const char *kind);

/* Sets space->target, whose context is `space`. */
bks_status bks_userspace_make_target(bks_userspace *space, const bks_accessors *accessors,
                                     bks_error *error);

/* Says each thing once. */
void bks_userspace_warn(bks_userspace *space, const char *format, ...) BKS_PRINTF(2, 3);

/* Takes back all but the first `keep` warnings. */
void bks_userspace_drop_warnings(bks_userspace *space, size_t keep);

/* Hands the target each image's JIT registry, and warns of those that it refuses. */
void bks_userspace_add_registries(bks_userspace *space);

const bks_mapping *bks_userspace_mapping_at(const bks_userspace *space, uint64_t address);

/* Sets the thread's stack bounds if [low, high), the mapping around `sp`, is the stack that it
 * was born with rather than a fiber's or an alternate one. */
void bks_userspace_bound_stack(const bks_userspace *space, bks_user_thread *thread, uint64_t sp,
                               uint64_t low, uint64_t high);

/* NULL if memory runs out. */
char *bks_copy_text(const char *text, size_t length);

#endif
