/* What was wrong without being fatal. A list says each thing once. Start from {0}. */
#ifndef BKS_BASE_WARNINGS_H
#define BKS_BASE_WARNINGS_H

#include "base/array.h"

enum { BKS_MAX_WARNINGS = 256 };

typedef struct bks_warnings {
    bks_writer texts; /* char *; `failed` if one was lost */
} bks_warnings;

void bks_warn(bks_warnings *warnings, const char *format, ...) BKS_PRINTF(2, 3);

/* NULL past the last. A list that ran out of memory, or of room, ends by saying so. */
const char *bks_warning_at(const bks_warnings *warnings, size_t index);

static inline size_t bks_warnings_count(const bks_warnings *warnings) {
    return BKS_ITEM_COUNT(warnings->texts, char *);
}

/* Takes back all but the first `count`. */
void bks_warnings_keep(bks_warnings *warnings, size_t count);

void bks_warnings_deinit(bks_warnings *warnings);

#endif
