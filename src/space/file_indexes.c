#include "space/file_indexes.h"

#include <stdlib.h>

#include "base/arithmetic.h"

enum { MOST_FILES = 2048, PLACES_TRIED = 16 };

/* In place of a count of holders, while a place is being taken or cleared. */
#define CHANGING UINT64_MAX

typedef struct file_index {
    struct file_index *older;
    bks_index_kind kind;
    uint64_t variant;
    bks_writer bytes;
} file_index;

static bks_file_indexes places[MOST_FILES];

static bool join(bks_file_indexes *place, uint64_t file) {
    uint64_t holders;
    do {
        holders = bks_atomic_load(&place->holders);
        if (!holders || holders == CHANGING || bks_atomic_load(&place->file) != file)
            return false;
    } while (!bks_atomic_replace(&place->holders, holders, holders + 1));
    /* It may have passed to another file in between. */
    if (bks_atomic_load(&place->file) == file)
        return true;
    bks_file_indexes_release(place);
    return false;
}

static bool take(bks_file_indexes *place, uint64_t file) {
    if (!bks_atomic_replace(&place->holders, 0, CHANGING))
        return false;
    bks_atomic_store(&place->file, file);
    bks_atomic_store(&place->holders, 1);
    return true;
}

bks_file_indexes *bks_file_indexes_hold(uint64_t file, bks_file_indexes *spare) {
    bks_file_indexes *first = &places[file % (MOST_FILES - PLACES_TRIED)];
    for (size_t i = 0; file && i < PLACES_TRIED; i++)
        if (join(first + i, file))
            return first + i;
    for (size_t i = 0; file && i < PLACES_TRIED; i++)
        if (take(first + i, file))
            return first + i;
    *spare = (bks_file_indexes){.holders = 1};
    return spare;
}

void bks_file_indexes_release(bks_file_indexes *indexes) {
    if (!indexes)
        return;
    uint64_t holders;
    do
        holders = bks_atomic_load(&indexes->holders);
    while (!bks_atomic_replace(&indexes->holders, holders, holders == 1 ? CHANGING : holders - 1));
    if (holders > 1)
        return;
    for (file_index *at = bks_pointer(bks_atomic_load(&indexes->newest)), *older; at; at = older) {
        older = at->older;
        bks_writer_deinit(&at->bytes);
        free(at);
    }
    bks_atomic_store(&indexes->newest, 0);
    bks_atomic_store(&indexes->holders, 0);
}

const bks_writer *bks_file_index(const bks_file_indexes *indexes, bks_index_kind kind,
                                 uint64_t variant) {
    for (const file_index *at = bks_pointer(bks_atomic_load(&indexes->newest)); at; at = at->older)
        if (at->kind == kind && at->variant == variant)
            return &at->bytes;
    return NULL;
}

const bks_writer *bks_file_index_add(bks_file_indexes *indexes, bks_index_kind kind,
                                     uint64_t variant, bks_writer bytes) {
    file_index *added = bytes.failed ? NULL : malloc(sizeof *added);
    if (!added) {
        bks_writer_deinit(&bytes);
        return NULL;
    }
    do
        *added = (file_index){bks_pointer(bks_atomic_load(&indexes->newest)), kind, variant, bytes};
    while (!bks_atomic_replace(&indexes->newest, bks_address(added->older), bks_address(added)));
    return &added->bytes;
}
