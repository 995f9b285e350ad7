/* The images that the loader has mapped. */
#ifndef BKS_OS_WINDOWS_IMAGES_H
#define BKS_OS_WINDOWS_IMAGES_H

#include "image/pe/pe.h"
#include "os/windows/win32.h"

/* Lists a process's images, the program first, in an array to free(). Returns NULL with the last
 * error set. Thread-safe. */
HMODULE *bks_windows_list_images(HANDLE process, size_t *count);

/* The path of one of them, to free(), or NULL with GetLastError() set. Thread-safe. */
char *bks_windows_image_path(HANDLE process, HMODULE image);

/* Parses an image of this process that stays loaded meanwhile. Signal-safe. */
bool bks_windows_parse_image(const void *base, bks_pe *pe);

/* Whether the loader has announced an image that holds `address`. Signal-safe. */
bool bks_windows_is_in_image(uint64_t address);

/* Keeps the image at `base` loaded until FreeLibrary(). Returns false if it has gone. */
bool bks_windows_hold_image(HMODULE base);

#endif
