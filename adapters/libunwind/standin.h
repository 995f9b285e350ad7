/* What the parts of the stand-in share. An `int` result is 0 or a negated UNW_E* code. */
#ifndef STANDIN_H
#define STANDIN_H

#include <backstair/target.h>
#include <backstair/unwind.h>
#include <pthread.h>
#include <ucontext.h>

#include "abi.h"
#include "base/arithmetic.h"

/* An .eh_frame_hdr that lists one FDE. */
typedef struct __attribute__((packed)) standin_header {
    uint8_t version, encodings[3];
    uint64_t section, count, start, entry;
} standin_header;

typedef struct standin_cached {
    uint64_t ip, entry;
} standin_cached;

/* What the accessors of a space's target are working on. */
typedef struct standin_call {
    void *arg;
    uint64_t entry; /* if not 0, the FDE to use without asking find_proc_info */
    int refusal;    /* the error with which find_proc_info ended a step */
} standin_call;

struct unw_addr_space {
    unw_accessors accessors;
    unw_later_accessors later;
    bool is_local;
    pthread_mutex_t lock; /* recursive, since accessors call back; guards what follows */
    bks_target *target;   /* made on first use, and never used by a local cursor */
    standin_call *call;
    standin_header header;
    bool is_flushed; /* since the last call into the core */
    bool caches;
    standin_cached *cache;
    size_t cache_size; /* a power of two */
};

struct unw_cursor {
    bks_cursor walk;
    unw_space *space;
    void *arg;
    uint64_t signal_context;  /* the ucontext_t of the last signal frame passed, or 0 */
    uint64_t redirected_from; /* the frame's lookup address before its IP was changed, or 0 */
    bool has_moved;
};

_Static_assert(sizeof(unw_cursor) <= UNW_CURSOR_SIZE, "callers allocate cursors");

/* In unw_proc_info.flags: the code may be replaced without a change to the mappings. */
enum { STANDIN_TRANSIENT = UNW_PI_FIRST_TARGET_FLAG };

static inline uint64_t standin_lookup_address(const unw_cursor *cursor) {
    return bks_cursor_pc(&cursor->walk) - bks_cursor_at_return_address(&cursor->walk);
}

static inline bool standin_is_register(int number) { return number >= 0 && number < UNW_REG_COUNT; }

static inline bool standin_is_table(const unw_dyn_info *info) {
    return info->format == UNW_INFO_FORMAT_TABLE || info->format == UNW_INFO_FORMAT_REMOTE_TABLE ||
           info->format == UNW_INFO_FORMAT_IP_OFFSET;
}

static inline uint64_t standin_entry_start(const unw_dyn_info *info, unw_table_entry entry) {
    uint64_t base = info->format == UNW_INFO_FORMAT_IP_OFFSET ? info->start_ip : info->segbase;
    return base + (uint64_t)entry.start;
}

/* describe.c. These are signal-safe on this process. */

int standin_error(bks_status status);

/* With `need_table`, unwind_info holds the FDE's address in the target, and its size is 0. */
int standin_describe(bks_target *target, uint64_t ip, unw_proc_info *info, bool need_table);

/* Accessors that this process and a traced one share. */
void standin_put_nothing(unw_space *space, unw_proc_info *info, void *arg);
int standin_no_list(unw_space *space, uint64_t *address, void *arg);
int standin_no_fpreg(unw_space *space, int number, long double *value, int write, void *arg);

/* names.c. Signal-safe on this process. */
int standin_name(bks_target *target, uint64_t ip, char *name, size_t capacity, uint64_t *offset);

/* The mapped file that holds `ip`, and the offset in it. Signal-safe on this process. */
int standin_file_name(bks_target *target, uint64_t ip, char *name, size_t capacity,
                      uint64_t *offset);

/* local.c */
extern unw_space standin_local_space;
int standin_init_local(unw_cursor *cursor, ucontext_t *context, int flags);

/* space.c */

/* Brackets each use of space->target. Returns the call that standin_leave() puts back. */
standin_call *standin_enter(unw_space *space, standin_call *call);
void standin_leave(unw_space *space, standin_call *outer);

/* remote.c. The first needs an entered space. */
int standin_make_target(unw_space *space);
int standin_find_proc_info(unw_space *space, uint64_t ip, unw_proc_info *info, void *arg);

#endif
