/* <windows.h>, and what every user of it needs: errors, and text in UTF-8. Thread-safe. */
#ifndef BKS_OS_WINDOWS_WIN32_H
#define BKS_OS_WINDOWS_WIN32_H

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#include "base/arithmetic.h"
#include "base/error.h"

/* Defines a function that runs when the library is loaded. */
#ifdef _MSC_VER
#pragma section(".CRT$XCU", read)
#define BKS_ON_LOAD(name)                                                                          \
    static void name(void);                                                                        \
    __declspec(allocate(".CRT$XCU")) void (*const bks_on_load_##name)(void) = name;                \
    __pragma(comment(linker, "/include:bks_on_load_" #name)) static void name(void)
#else
#define BKS_ON_LOAD(name) __attribute__((constructor)) static void name(void)
#endif

/* Chooses the status from a GetLastError() value, and appends that value's text. */
bks_status bks_fail_win32(bks_error *error, DWORD number, const char *format, ...) BKS_PRINTF(3, 4);

/* These return a string to free(), or NULL with the last error set. A `length` of -1 stands for
 * text that ends in a NUL. */
wchar_t *bks_windows_widen(const char *text);
char *bks_windows_narrow(const wchar_t *text, int length);

/* A function that a loaded system library may lack, or NULL. Cast it to its type. */
typedef void (*bks_windows_function)(void);
bks_windows_function bks_windows_find_function(const wchar_t *library, const char *name);

#endif
