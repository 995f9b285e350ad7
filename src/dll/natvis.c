#include "dll/natvis.h"

#include <backstair/jit.h>
#include <stdlib.h>

#include "jit/jit.h"
#include "os/lock.h"

enum { MAX_FILES = 1024, MAX_NAME = 1024, MAX_SIZE = 1 << 26 };

void bks_natvis_deinit(bks_writer *natvis) {
    /* One allocation holds a file's name and then its bytes. */
    BKS_FOR_EACH (bks_pdb_attachment, file, *natvis)
        free((void *)file->name);
    bks_writer_deinit(natvis);
}

static bool same_name(const char *a, const char *b) {
    while (*a && bks_pdb_fold(*a) == bks_pdb_fold(*b))
        a++, b++;
    return !*a && !*b;
}

static bks_status store(bks_writer *natvis, const bks_pdb_attachment *file, bks_error *error) {
    BKS_FOR_EACH (bks_pdb_attachment, known, *natvis) {
        if (same_name(known->name, file->name)) {
            free((void *)known->name);
            *known = *file;
            return BKS_OK;
        }
    }
    if (BKS_ITEM_COUNT(*natvis, bks_pdb_attachment) == MAX_FILES)
        return bks_fail(error, BKS_ERROR_LIMIT, "a JIT takes at most %d Natvis files", MAX_FILES);
    natvis->failed = false;
    return BKS_APPEND(*natvis, *file) ? BKS_OK : bks_fail_no_memory(error);
}

bks_status bks_jit_add_natvis(bks_jit *jit, const char *name, const void *data, size_t size,
                              bks_error *error) {
    if (jit->options.backing != BKS_BACKING_DLL)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "only BKS_BACKING_DLL has PDBs for Natvis");
    if (!name || !*name || !data || !size)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "a Natvis file needs a name and contents");
    size_t name_size = strlen(name) + 1;
    if (name_size > MAX_NAME || size > MAX_SIZE)
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "a Natvis file is over 64 MiB, or its name over 1,023 bytes");
    char *copy = malloc(name_size + size);
    if (!copy)
        return bks_fail_no_memory(error);
    memcpy(copy, name, name_size);
    const bks_pdb_attachment file = {copy, {memcpy(copy + name_size, data, size), size}};
    bks_os_lock_writers();
    bks_status status = store(&((bks_dll_arena_head *)jit->arena)->natvis, &file, error);
    bks_os_unlock_writers();
    if (status != BKS_OK)
        free(copy);
    return status;
}
