/* What the Windows test programs share: a JIT, and objects running in it. */
#ifndef BKS_TESTS_DLL_HOST_H
#define BKS_TESTS_DLL_HOST_H

#include "dll/load.h"
#include "windows/check.h"

typedef int callback(int value);
typedef int outer_function(int seed, callback *host);

static inline void print_diagnostic(void *context, const char *message) {
    (void)context;
    printf("diagnostic %s\n", message);
}

static inline bks_jit *create_jit(bks_backing backing, const char *folder) {
    const bks_jit_options options = {.size = sizeof options,
                                     .backing = backing,
                                     .directory = folder,
                                     .diagnostic = print_diagnostic};
    bks_jit *jit;
    CHECK_OK(bks_jit_create(&options, &jit, &error));
    return jit;
}

static inline void prepare_object(bks_jit *jit, const char *path, object *input,
                                  bks_region *region) {
    object_read(input, path);
    CHECK_OK(bks_jit_reserve(jit, &input->layout, region, &error));
    object_link(input, region);
}

/* Returns the address of a symbol, which is taken before the commit. */
static inline void *commit_object(bks_jit *jit, const char *path, const char *symbol,
                                  bks_region *region) {
    object input;
    prepare_object(jit, path, &input, region);
    void *address = object_symbol(&input, region, symbol);
    CHECK_OK(bks_jit_commit(jit, region, &input.description, 1, &error));
    object_deinit(&input);
    return address;
}

static inline void find_pdb(const bks_region *region, char path[MAX_PATH]) {
    void *base = NULL;
    DWORD length =
        GetModuleFileNameA(RtlPcToFileHeader(region->code.address, &base), path, MAX_PATH);
    CHECK(base && length > strlen("dll"));
    memcpy(path + length - strlen("dll"), "pdb", sizeof "pdb");
}

#endif
