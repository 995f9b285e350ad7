/* A small Lisp in which every value is a cell on the collected heap, or nil.
 *
 *   (def name (parameter ...) body)
 *   123  nil  parameter  (name argument ...)
 *   (if value then else)      nil is false
 *   (pair a b)  (head p)  (tail p)
 *   (+ a b)  (- a b)  (* a b)  (< a b)
 *   (native name)             calls a function without parameters through a frame of C */
#ifndef EXAMPLE_LANGUAGE_H
#define EXAMPLE_LANGUAGE_H

#include <stdint.h>

typedef struct cell {
    struct cell *head, *tail;
    int64_t number;
    struct cell *moved_to;
} cell;

/* Returns LLVM IR, for free(). It imports `cell *allocate(void)` and `cell *native(cell
 * *(*)(void))`, and still needs the pass rewrite-statepoints-for-gc. */
char *translate(const char *source);

#endif
