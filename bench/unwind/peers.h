/* Each unwinder behind backtrace()'s signature. */
#ifndef BENCH_UNWIND_PEERS_H
#define BENCH_UNWIND_PEERS_H

typedef int (*walk_function)(void **frames, int capacity);

int walk_nothing(void **frames, int capacity);
int walk_frame_pointers(void **frames, int capacity);
int walk_libgcc(void **frames, int capacity);
int walk_llvm(void **frames, int capacity);
int walk_unw_step(void **frames, int capacity);
int walk_cursor(void **frames, int capacity);

extern const walk_function walk_unw_backtrace;

/* The frame-pointer walk ends below this address. */
extern _Thread_local void *frame_pointer_limit;

/* Returns whether LLVM's libunwind is installed. */
int load_peers(void);

#endif
