/* Another Windows process. Its threads are suspended just long enough to walk their stacks, and
 * every page that those walks read is kept, so that later ones see the same moment. */
#ifndef BKS_TARGET_PROCESS_WINDOWS_PROCESS_H
#define BKS_TARGET_PROCESS_WINDOWS_PROCESS_H

#include <backstair/target.h>

#include "base/map.h"
#include "base/writer.h"
#include "os/windows/win32.h"

typedef struct bks_process_image {
    bks_module module;
    char *path;
    bks_span file; /* empty unless it matches */
} bks_process_image;

typedef struct bks_process_thread {
    bks_thread thread;
    char *name;
    HANDLE handle; /* while it is suspended */
} bks_process_thread;

typedef struct bks_process {
    HANDLE handle;
    DWORD id;
    bool takes_snapshots;
    bool keeps_pages; /* the threads are suspended */
    bool is_starved;  /* a part of the snapshot was lost for lack of memory */
    bks_target *target;
    bks_map pages;
    bks_writer images, threads; /* arrays */
    bks_writer warnings;        /* an array of strings to free() */
} bks_process;

static inline bks_process_image *bks_process_image_at(const bks_process *process, size_t index) {
    return index < process->images.size / sizeof(bks_process_image)
               ? (bks_process_image *)process->images.data + index
               : NULL;
}

static inline bks_process_thread *bks_process_thread_at(const bks_process *process, size_t index) {
    return index < process->threads.size / sizeof(bks_process_thread)
               ? (bks_process_thread *)process->threads.data + index
               : NULL;
}

void bks_process_warn(bks_process *process, const char *format, ...) BKS_PRINTF(2, 3);

/* Lists the images, and adds their JIT registries to the target. */
bks_status bks_process_scan_images(bks_process *process, bks_error *error);
void bks_process_forget_images(bks_process *process);

/* Every thread runs on afterwards, on failure too. */
bks_status bks_process_snapshot_threads(bks_process *process, bks_error *error);
void bks_process_forget_threads(bks_process *process);

#endif
