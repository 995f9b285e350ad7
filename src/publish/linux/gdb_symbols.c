/* The two symbols that debuggers look up by name. They must be dynamic to survive stripping, and
 * libbackstair.so must not export them: that would capture the references of a libLLVM.so that is
 * loaded after it. So this file is libbackstair-gdb.so, which is loaded if the process has no such
 * symbols. It is in the static library too, where another's definitions override it. */
#include "publish/linux/gdb_list.h"

__attribute__((weak, visibility("default"))) bks_gdb_descriptor __jit_debug_descriptor = {.version =
                                                                                              1};

__attribute__((weak, visibility("default"), noinline)) void __jit_debug_register_code(void) {
    __asm__ volatile("" ::: "memory");
}

/* A weak reference does not pull a member out of an archive, but gdb_list.c's to this one does. */
__attribute__((visibility("hidden"))) const char bks_gdb_symbols_anchor = 0;
