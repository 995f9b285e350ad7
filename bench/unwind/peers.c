#include "peers.h"

#define UNW_LOCAL_ONLY
#include <backstair/unwind.h>
#include <dlfcn.h>
#include <libunwind.h>
#include <stdlib.h>

const walk_function walk_unw_backtrace = unw_backtrace;
_Thread_local void *frame_pointer_limit;

int walk_nothing(void **frames, int capacity) {
    (void)frames, (void)capacity;
    return 0;
}

int walk_frame_pointers(void **frames, int capacity) {
    int count = 0;
    void *limit = frame_pointer_limit;
    for (void **fp = (void **)__builtin_frame_address(0); (void *)fp < limit && count < capacity;
         fp = (void **)fp[0])
        frames[count++] = fp[1];
    return count;
}

/* Three libraries export these names, so each is asked for its own. */
typedef struct itanium {
    int (*backtrace)(int (*visit)(void *context, void *state), void *state);
    void *(*get_ip)(void *context);
} itanium;

typedef struct collection {
    const itanium *library;
    void **frames;
    int count, capacity;
} collection;

static itanium libgcc, llvm;

static int load(itanium *library, const char *name) {
    void *handle = dlopen(name, RTLD_NOW | RTLD_DEEPBIND);
    if (!handle)
        return 0;
    *(void **)&library->backtrace = dlsym(handle, "_Unwind_Backtrace");
    *(void **)&library->get_ip = dlsym(handle, "_Unwind_GetIP");
    return 1;
}

int load_peers(void) {
    if (!load(&libgcc, "libgcc_s.so.1"))
        abort();
    return load(&llvm, "libunwind.so.1");
}

static int collect(void *context, void *state) {
    enum { CONTINUE = 0, STOP = 5 };
    collection *c = state;
    void *pc = c->library->get_ip(context);
    if (pc && c->count >= 0)
        c->frames[c->count] = pc;
    c->count += pc != NULL;
    return c->count < c->capacity ? CONTINUE : STOP;
}

/* The first frame reported is the wrapper's own. */
int walk_libgcc(void **frames, int capacity) {
    collection c = {&libgcc, frames, -1, capacity};
    libgcc.backtrace(collect, &c);
    return c.count;
}

int walk_llvm(void **frames, int capacity) {
    collection c = {&llvm, frames, -1, capacity};
    llvm.backtrace(collect, &c);
    return c.count;
}

int walk_unw_step(void **frames, int capacity) {
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    int count = 0;
    for (unw_word_t pc; count < capacity && unw_step(&cursor) > 0; count++) {
        unw_get_reg(&cursor, UNW_REG_IP, &pc);
        frames[count] = (void *)pc;
    }
    return count;
}

int walk_cursor(void **frames, int capacity) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    int count = 0;
    while (count < capacity && bks_cursor_step(&cursor) == BKS_OK)
        frames[count++] = (void *)bks_cursor_pc(&cursor);
    return count;
}
