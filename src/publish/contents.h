/* What publishers read from a record. This process wrote it, so nothing here is checked again. */
#ifndef BKS_PUBLISH_CONTENTS_H
#define BKS_PUBLISH_CONTENTS_H

#include "format/dwarf/cfi.h"
#include "registry/record.h"

typedef struct bks_contents {
    const bks_registry_region *record;
    const char *name; /* never empty */
    const char *strings;
    const bks_registry_function *functions;
    const bks_registry_line *lines;
    const bks_registry_inline *inlines;
    size_t function_count; /* at least 1: a region that lists none is one function */
    size_t line_count, inline_count;
} bks_contents;

typedef struct bks_named_code {
    const char *name; /* never empty */
    uint64_t start, end;
    size_t first_line, end_line; /* the entries that hold anywhere in it */
} bks_named_code;

bks_contents bks_contents_of(const bks_registry_region *record);
bks_named_code bks_contents_function(const bks_contents *contents, size_t index);

/* Where one of a function's line entries takes effect. Returns false if it holds for no byte. */
bool bks_contents_line_start(const bks_contents *contents, const bks_named_code *function,
                             size_t line, uint64_t *address);

/* The .eh_frame for other unwinders. It is empty, or has absolute pointers and a terminator. */
bks_cfi bks_record_frames(const bks_registry_region *record);

#endif
