/* A minidump as a target. */
#ifndef BKS_TARGET_MINIDUMP_DUMP_H
#define BKS_TARGET_MINIDUMP_DUMP_H

#include <backstair/open.h>

#include "base/map.h"
#include "image/minidump/minidump.h"
#include "image/pe/pe.h"

/* What stands behind one of the dump's modules. It is looked for on first use. */
typedef struct bks_dump_image {
    bool is_sought, is_reported;
    bks_status file_status;
    char *path; /* of the file that matches, or else of the first that does not */
    char reason[128];
    bks_span file;
    bks_pe in_file, in_dump; /* a header's magic is 0 if there is no such copy */
} bks_dump_image;

typedef struct bks_dump {
    bks_span file;
    bks_minidump contents;
    bks_dump_image *images; /* one for each module */
    bks_writer *tables;     /* for each function table, a sorted copy if it was out of order */
    bks_writer texts;       /* char *: the options' strings, in the order below */
    bks_writer warnings;    /* char * */
    bks_map file_uses;      /* see target/file_uses.h */
} bks_dump;

enum { BKS_DUMP_PATH, BKS_DUMP_EXECUTABLE, BKS_DUMP_SYSROOT, BKS_DUMP_FIRST_FOLDER };

/* NULL if it is unset, or past the last. */
static inline char *bks_dump_text(const bks_writer *texts, size_t index) {
    return index < texts->size / sizeof(char *) ? ((char **)texts->data)[index] : NULL;
}

/* NULL for NULL, or if memory runs out. */
char *bks_dump_copy_text(const char *text);

void bks_dump_warn(bks_dump *dump, const char *format, ...) BKS_PRINTF(2, 3);

/* The module's headers in the dump. Returns false, with `pe` zeroed, if they are not there. */
bool bks_dump_loaded_image(const bks_dump *dump, const bks_minidump_module *module, bks_pe *pe);

bks_dump_image *bks_dump_image_of(bks_dump *dump, const bks_minidump_module *module);

/* Also warns, once, if the module's file is missing or wrong. */
void bks_dump_describe(bks_dump *dump, const bks_minidump_module *module, bks_module *description);

#endif
