/* Another Windows process. Its threads are suspended just long enough to walk their stacks, and
 * every page that those walks read is kept, so that later ones see the same moment. */
#ifndef BKS_TARGET_PROCESS_WINDOWS_PROCESS_H
#define BKS_TARGET_PROCESS_WINDOWS_PROCESS_H

#include <backstair/target.h>

#include "base/array.h"
#include "base/map.h"
#include "os/windows/win32.h"

typedef struct bks_process_thread {
    bks_thread thread; /* owns its name */
    HANDLE handle;     /* while it is suspended */
} bks_process_thread;

typedef struct bks_process {
    HANDLE handle;
    DWORD id;
    bool takes_snapshots;
    bool keeps_pages; /* the threads are suspended */
    bool is_starved;  /* a part of the snapshot was lost for lack of memory */
    bks_target *target;
    bks_map pages;
    bks_writer threads; /* bks_process_thread */
} bks_process;

/* Every thread runs on afterwards, on failure too. */
bks_status bks_process_snapshot_threads(bks_process *process, bks_error *error);

#endif
