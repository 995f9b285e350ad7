/* What the Windows test programs share: a JIT, and objects running in it. */
#ifndef BKS_TESTS_DLL_HOST_H
#define BKS_TESTS_DLL_HOST_H

#include "dll/planned.h"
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

/* The steps of bks_object_load(), for tests that need the region. `link` starts from {0}. */
static inline void prepare_object(bks_jit *jit, const char *path, bks_link *link,
                                  bks_region *region) {
    plan_object(path, link);
    CHECK_OK(bks_jit_reserve(jit, &link->layout, region, &error));
    CHECK_OK(bks_link_write(link, region, &error));
}

static inline void *object_symbol(const bks_link *link, const char *name) {
    BKS_FOR_EACH (const bks_file_symbol, symbol, link->file.symbols)
        if (!strcmp(symbol->name, name))
            return bks_pointer(bks_file_symbol_address(symbol));
    FAIL("the object lacks %s\n", name);
}

static inline void *commit_object(bks_jit *jit, const char *path, const char *symbol,
                                  bks_region *region) {
    bks_link link = {0};
    prepare_object(jit, path, &link, region);
    void *address = object_symbol(&link, symbol);
    CHECK_OK(bks_jit_commit(jit, region, &link.part.description, 1, &error));
    bks_link_deinit(&link);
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
