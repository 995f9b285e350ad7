#include "support.h"

#include <stdarg.h>
#include <stdio.h>

#include "../../src/os/linux/regular_file.h"

void describe_failure(bks_error *error, bks_status status, const char *format, ...) {
    *error = (bks_error){.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

bool array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    void *memory;
    memcpy(&memory, items, sizeof memory);
    size_t room = wanted > *capacity * 2 ? wanted : *capacity * 2;
    memory = reallocarray(memory, room, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = room;
    return true;
}

int compare_keys(const void *a, const void *b) { return compare(load(a, WORD), load(b, WORD)); }

size_t count_up_to(const void *items, size_t count, size_t item_size, uint64_t key) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (load((const char *)items + middle * item_size, WORD) <= key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

bks_status open_regular(const char *path, bool is_dump, int *descriptor, uint64_t *size,
                        bks_error *error) {
    struct stat about;
    *descriptor = bks_open_regular(path, is_dump, &about);
    if (*descriptor >= 0) {
        *size = (uint64_t)about.st_size;
        return BKS_OK;
    }
    if (errno == BKS_NOT_REGULAR)
        return FAIL(error, BKS_ERROR_UNSUPPORTED, "not a regular file");
    int number = errno;
    char text[128];
    bks_status status = number == ENOENT   ? BKS_ERROR_NOT_FOUND
                        : number == ENOMEM ? BKS_ERROR_NO_MEMORY
                        : number == EACCES ? BKS_ERROR_PERMISSION
                                           : BKS_ERROR_SYSTEM;
    describe_failure(error, status, "%s", strerror_r(number, text, sizeof text));
    error->os_error = number;
    return status;
}
