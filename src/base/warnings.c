#include "base/warnings.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/scratch.h"

enum { LONGEST_WARNING = 1024 };

void bks_warn(bks_warnings *warnings, const char *format, ...) {
    size_t count = bks_warnings_count(warnings);
    if (count > BKS_MAX_WARNINGS)
        return;
    char formatted[LONGEST_WARNING];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(bks_warning_at(warnings, i), formatted))
            return;
    const char *text = count < BKS_MAX_WARNINGS ? formatted : "further warnings are left out";
    char *copy = bks_copy_text(text, strlen(text));
    if (!copy || !BKS_APPEND(warnings->texts, copy)) {
        free(copy);
        warnings->texts.failed = true;
    }
}

const char *bks_warning_at(const bks_warnings *warnings, size_t index) {
    size_t count = bks_warnings_count(warnings);
    if (index == count && warnings->texts.failed)
        return "out of memory; some warnings are lost";
    return index < count ? BKS_ITEMS(warnings->texts, char *)[index] : NULL;
}

void bks_warnings_keep(bks_warnings *warnings, size_t count) {
    while (bks_warnings_count(warnings) > count) {
        warnings->texts.size -= sizeof(char *);
        free(BKS_ITEMS(warnings->texts, char *)[bks_warnings_count(warnings)]);
    }
}

void bks_warnings_deinit(bks_warnings *warnings) {
    bks_warnings_keep(warnings, 0);
    bks_writer_deinit(&warnings->texts);
}
