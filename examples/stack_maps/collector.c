/* A copying collector for the language of language.h, shared by several threads.
 *
 * Every allocation is a safepoint: the thread parks inside bks_cursor_capture() and leaves its
 * cursor where the collecting thread finds it. With --stress each allocation collects. */
#include <backstair/roots.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"
#include "language.h"

enum { SPACE_CELLS = 2048, SPACES = 8, MOST_THREADS = 8, POISON = 0xdb };

static const char source[] =
    "(def tree (n) (if (< n 1) nil (pair (tree (- n 1)) (tree (- n 1)))))\n"
    "(def size (t) (if t (+ (+ (size (head t)) 1) (size (tail t))) 0))\n"
    "(def range (a b) (if (< a b) (pair a (range (+ a 1) b)) nil))\n"
    "(def squares (l) (if l (pair (* (head l) (head l)) (squares (tail l))) nil))\n"
    "(def sum (l) (if l (+ (head l) (sum (tail l))) 0))\n"
    "(def rotate (n a b c d e f g h)\n"
    "  (if (< n 1) (+ a (* 2 h)) (+ (rotate (- n 1) b c d e f g h a) (- (* a c) (+ e g)))))\n"
    "(def forest () (size (tree 6)))\n"
    "(def work (l) (+ (+ (native forest) (sum (squares l))) (+ (rotate 11 1 2 3 4 5 6 7 8) (sum "
    "l))))\n"
    "(def run () (work (range 0 30)))\n";

typedef struct mutator {
    pthread_t thread;
    const bks_cursor *parked; /* or NULL while it runs, and before and after its job */
    const void *entry;        /* an address in the frame that called the compiled code */
    cell *fresh;
    int64_t result;
} mutator;

/* Spaces are used in turn, so that a stale pointer stays poisoned for several collections. */
static cell spaces[SPACES][SPACE_CELLS];
static cell *space = spaces[0];
static size_t used;
static bool stress, forget_roots;
static uint64_t collections, roots, register_roots, interior_roots;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static mutator mutators[MOST_THREADS];
static _Thread_local mutator *self;
static int running;
static bool stopping;
static cell *(*run)(void);

static void *forward(void *from_space, void *object) {
    cell *old = object;
    if ((uintptr_t)old - (uintptr_t)from_space >= sizeof spaces[0])
        fail("a pointer was not updated by the last collection");
    if (!old->moved_to) {
        space[used] = *old;
        old->moved_to = &space[used++];
    }
    return old->moved_to;
}

/* bks_roots_move() would do, but for the counts. */
static bks_status move_frame(void *from_space, const bks_root_frame *frame) {
    for (size_t i = 0; i < frame->root_count; i++) {
        const bks_root *root = &frame->roots[i];
        roots++;
        interior_roots += root->derived != root->base;
        /* A register is saved by a callee, and so below the frame. */
        register_roots +=
            root->base_slot && (uintptr_t)root->base_slot < bks_cursor_sp(frame->cursor);
    }
    if (!forget_roots)
        bks_roots_relocate(frame, forward, from_space);
    return BKS_OK;
}

static void collect(void) {
    cell *from_space = space;
    size_t from_used = used;
    space = spaces[++collections % SPACES];
    used = 0;
    for (const mutator *m = mutators; m < mutators + MOST_THREADS; m++) {
        bks_error error;
        if (m->parked)
            check(bks_roots_scan(m->parked, m->entry, move_frame, from_space, &error), &error);
    }
    for (cell *next = space; next < space + used; next++) {
        next->head = next->head ? forward(from_space, next->head) : NULL;
        next->tail = next->tail ? forward(from_space, next->tail) : NULL;
    }
    memset(from_space, POISON, from_used * sizeof *from_space);
    if (used == SPACE_CELLS)
        fail("the heap is full");
}

static void stop_running(void) {
    pthread_mutex_lock(&lock);
    running--;
    pthread_cond_broadcast(&changed);
}

static void wait_for_collector(void) {
    while (stopping)
        pthread_cond_wait(&changed, &lock);
}

static bks_status allocate_parked(void *unused, bks_cursor *cursor) {
    (void)unused;
    stop_running();
    self->parked = cursor;
    wait_for_collector();
    if (stress || used == SPACE_CELLS) {
        stopping = true;
        while (running)
            pthread_cond_wait(&changed, &lock);
        collect();
        stopping = false;
        pthread_cond_broadcast(&changed);
    }
    self->fresh = &space[used++];
    *self->fresh = (cell){0};
    self->parked = NULL;
    running++;
    pthread_mutex_unlock(&lock);
    return BKS_OK;
}

static cell *allocate(void) {
    (void)bks_cursor_capture(allocate_parked, NULL);
    return self->fresh;
}

static cell *native(cell *(*function)(void)) {
    cell *volatile result = function(); /* no tail call: this frame is meant to be crossed */
    return result;
}

static void *mutate(void *argument) {
    self = argument;
    self->entry = __builtin_frame_address(0);
    self->result = run()->number;
    stop_running();
    pthread_mutex_unlock(&lock);
    return NULL;
}

int main(int argc, char **argv) {
    long threads = 1;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--stress") == 0)
            stress = true;
        else if (strcmp(argv[i], "--forget-roots") == 0)
            forget_roots = true;
        else if (strcmp(argv[i], "--threads") == 0 && i + 1 < argc)
            threads = strtol(argv[++i], NULL, 10);
        else if (!host_option(argv[i]))
            threads = 0;
        if (threads < 1 || threads > MOST_THREADS)
            fail("usage: example-collector [--mcjit|--orc-rtdyld|--orc-jitlink] [-O0|-O2]\n"
                 "           [--stress] [--forget-roots] [--threads 1-8] [LLVM's -options]");
    }
    char *ir = translate(source);
    const host_import imports[] = {
        {"allocate", (void (*)(void))allocate}, {"native", (void (*)(void))native}, {0}};
    (void)host_compile(ir, "rewrite-statepoints-for-gc", imports);
    free(ir);
    run = (cell * (*)(void)) host_find("run");

    running = (int)threads; /* so that the first collection waits for all of them */
    for (long i = 0; i < threads; i++)
        if (pthread_create(&mutators[i].thread, NULL, mutate, &mutators[i]) != 0)
            fail("cannot start a thread");
    for (long i = 0; i < threads; i++) {
        pthread_join(mutators[i].thread, NULL);
        printf("result %" PRId64 "\n", mutators[i].result);
    }
    printf("%" PRIu64 " collections, %" PRIu64 " roots, %" PRIu64 " in registers, %" PRIu64
           " interior\n",
           collections, roots, register_roots, interior_roots);
    host_close();
    return 0;
}
