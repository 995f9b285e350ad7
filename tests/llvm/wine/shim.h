/* Debian has no LLVM for Windows, but its libLLVM runs inside a Wine process. So the adapter's C++
 * half is built for Linux, into a Winelib DLL, and the C half and the core are built for Windows,
 * into the program. These two tables carry the calls across, in Windows's calling convention. */
#ifndef TESTS_LLVM_WINE_SHIM_H
#define TESTS_LLVM_WINE_SHIM_H

#include "link.h"

#define CROSSING __attribute__((ms_abi))

typedef struct program_calls {
    void(CROSSING *prepare)(void *object, size_t size);
    bks_status(CROSSING *place)(bks_jit *jit, bks_llvm_piece *pieces, size_t count,
                                bks_region *region, bks_error *error);
    bks_status(CROSSING *commit)(bks_jit *jit, const bks_llvm_link *link, bks_error *error);
    bks_status(CROSSING *retire)(bks_jit *jit, const bks_region *regions, size_t count,
                                 bks_error *error);
} program_calls;

/* They work on one engine. Those that return text return NULL, or why they failed. */
typedef struct shim_calls {
    const char *(CROSSING *start)(const char *engine_name, bks_jit *jit);
    void(CROSSING *define)(const char *name, uint64_t address);
    const char *(CROSSING *add)(const char *unix_path);
    const char *(CROSSING *find)(const char *name, uint64_t *address);
    void(CROSSING *stop)(void);
} shim_calls;

typedef const shim_calls *CROSSING shim_open_function(const program_calls *calls);

/* In the program: through_adapter.c opens the shim, and through_c_api.c needs no adapter. */
const shim_calls *open_engines(const char *shim_path);

#endif
