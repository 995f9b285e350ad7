/* The library's linker, opened on a file. */
#ifndef BKS_TESTS_DLL_PLANNED_H
#define BKS_TESTS_DLL_PLANNED_H

#include "object/link.h"
#include "os/file.h"

static inline void must(bks_status status, const bks_error *error) {
    if (status == BKS_OK)
        return;
    (void)fprintf(stderr, "%s\n", error->message);
    (void)fflush(NULL);
    _Exit(1);
}

/* `link` starts from {0}. */
static inline void plan_object(const char *path, bks_link *link) {
    bks_error error;
    bks_span file;
    must(bks_os_map_file(path, &file, &error), &error);
    must(bks_object_file_open(&link->file, file, &error), &error);
    bks_os_unmap_file(file);
    must(bks_link_plan(link, &error), &error);
}

#endif
