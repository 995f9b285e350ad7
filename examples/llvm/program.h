/* What the examples of each engine share: a module to compile, and a way to run it. */
#ifndef EXAMPLE_PROGRAM_H
#define EXAMPLE_PROGRAM_H

#include <llvm-c/Types.h>
#include <stdint.h>

/* Builds `int64_t twice(int64_t x, void (*callback)(void))`, which has stack map 42. */
LLVMModuleRef build_module(LLVMContextRef context);

/* Says where stack map 42 is, and calls the function with a callback that prints the stack. */
void run(uint64_t twice);

/* Exits with a message. */
_Noreturn void fail(const char *message);

#endif
