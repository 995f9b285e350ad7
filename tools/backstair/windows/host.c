#include "host.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>

#include "os/windows/win32.h"

#include <shellapi.h>

char **host_start(char **arguments) {
    _setmode(_fileno(stdout), _O_BINARY);
    SetConsoleOutputCP(CP_UTF8);
    DWORD mode;
    HANDLE console = GetStdHandle(STD_OUTPUT_HANDLE);
    if (GetConsoleMode(console, &mode))
        SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);

    /* main() gets its arguments in the ANSI code page, which cannot spell every path. */
    int count;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    if (!wide)
        return arguments;
    arguments = cli_resize(NULL, (size_t)count + 1, sizeof *arguments);
    for (int i = 0; i < count; i++)
        arguments[i] = cli_allocated(bks_windows_narrow(wide[i], -1));
    arguments[count] = NULL;
    LocalFree(wide);
    return arguments;
}

bool host_is_terminal(FILE *stream) {
    DWORD mode;
    return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &mode);
}

bool host_is_folder(const char *path) {
    wchar_t *wide = cli_allocated(bks_windows_widen(path));
    DWORD attributes = GetFileAttributesW(wide);
    free(wide);
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY);
}

uint64_t host_milliseconds(void) { return GetTickCount64(); }

void host_sleep(uint64_t milliseconds) { Sleep((DWORD)milliseconds); }

static volatile LONG interrupts;

static BOOL WINAPI note_interrupt(DWORD event) {
    return event == CTRL_C_EVENT && InterlockedIncrement(&interrupts) == 1;
}

void host_catch_interrupt(void) { SetConsoleCtrlHandler(note_interrupt, TRUE); }

bool host_was_interrupted(void) { return interrupts != 0; }
