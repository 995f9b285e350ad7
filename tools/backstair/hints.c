#include "hints.h"

#include <string.h>

#include "base/advice.h"
#include "base/compiler.h"
#include "cli.h"

/* The first hint whose flag the command takes is used. */
static const struct {
    const char *ending, *flag, *hint;
} hints[] = {{BKS_GIVE_FOLDER, "--search", " (--search or --sysroot)"},
             {BKS_GIVE_STORE, "--symbol-server", " (--search or --symbol-server)"},
             {BKS_GIVE_PROGRAM, "--exe", " with --exe"},
             {BKS_GIVE_PROGRAM_OR_FOLDER, "--exe", " (--exe, --search or --sysroot)"},
             {BKS_GIVE_PROGRAM_OR_FOLDER, "--search", " (--search or --sysroot)"},
             {BKS_GIVE_VMLINUX, "--vmlinux", " (--vmlinux)"},
             {BKS_GIVE_VMLINUX, "--exe", " (--exe)"},
             {BKS_GIVE_REGISTERS, "--registers", " (--registers)"},
             {BKS_GIVE_LOW_RAM, "--low-ram", " (--low-ram)"}};

const char *hint_for(const char *message) {
    size_t length = strlen(message);
    for (size_t i = 0; i < BKS_COUNT(hints); i++) {
        size_t ending = strlen(hints[i].ending);
        if (ending <= length && strcmp(message + length - ending, hints[i].ending) == 0 &&
            cli_takes(hints[i].flag))
            return hints[i].hint;
    }
    return "";
}
