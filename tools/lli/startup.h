#ifndef LLI_STARTUP_H
#define LLI_STARTUP_H

#include <llvm-c/Types.h>
#include <stdbool.h>

/* The function that runs a program's constructors, and arranges for its destructors to run. */
#define STARTUP_FUNCTION "backstair.startup"

/* Adds what a C runtime's start files would: the engines each do it differently, and ORC's C API
 * not at all. Returns false if memory runs out. */
bool add_startup(LLVMModuleRef module);

#endif
