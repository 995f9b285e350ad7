#include "symbol/module_name.h"

#include <string.h>
#include <unistd.h>

const char *bks_own_module_name(const char *name, bks_name_buffer *buffer) {
    if (!name || strcmp(name, "/proc/self/exe") != 0)
        return name;
    ssize_t length = readlink(name, buffer->text, sizeof buffer->text);
    if (length <= 0 || (size_t)length == sizeof buffer->text)
        return name;
    buffer->text[length] = 0;
    return buffer->text;
}
