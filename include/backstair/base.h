/* Statuses, errors and the few types that every other header shares. These rules hold in all of
 * the headers.
 *
 * Names. A function is bks_OBJECT_..., for the kind of thing that it makes or works on. A handle is
 * yours to free if its type has a _destroy function, and is otherwise the library's.
 *
 * Errors. A function that can fail returns a bks_status; one that returns a pointer gives NULL
 * where there is none. With each BKS_ERROR_* result it fills in `error`, if it has that parameter,
 * which is always the last and may be NULL. After any result but BKS_OK, a handle that it would
 * have stored is as it was, and its other outputs mean nothing.
 *
 * Pointers. One may be NULL only if its comment says so, or if the count or size that goes with it
 * is 0; a callback's `context` may be anything. The library keeps none after the call, except for
 * handles, callbacks and their contexts, unless the comment says so. Paths are UTF-8 on Windows.
 * A visitor that returns anything but BKS_OK ends the visit, and that becomes the result.
 *
 * Safety. Each function's comment ends with one of these:
 *   Signal-safe    no lock, allocation or change to errno; also thread-safe
 *   Thread-safe    may run beside any other call, but not in a signal handler
 *   Exclusive      no other call may use the same object meanwhile
 *   As its target  signal-safe on bks_target_self(), and on any other exclusive for that target
 * A cursor is a plain value, so nothing may use one while another call changes it.
 *
 * Callbacks. Unless its comment says otherwise, one runs on the calling thread with no lock held,
 * may call any function that the rules above allow, and may leave by longjmp(), a throw or
 * pthread_exit(). A signal handler may jump out of a signal-safe call, and out of no other.
 *
 * Growth. A struct that begins with `size` can gain fields. Set that field to the struct's sizeof,
 * and zero the fields that you do not use. Any other struct is final, unless its comment says that
 * it may grow: only the library makes those, so hold them by pointer. Any enum and set of flags may
 * gain values, so expect unknown ones. Passing in a field, flag or enum value that the running
 * library does not know gives BKS_ERROR_UNSUPPORTED. */
#ifndef BACKSTAIR_BASE_H
#define BACKSTAIR_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The release that these headers belong to. */
#define BKS_VERSION "1.1.0"
#define BKS_VERSION_MAJOR 1
#define BKS_VERSION_MINOR 1
#define BKS_VERSION_PATCH 0

#ifdef _WIN32
#define BKS_API /* the same declarations serve the DLL and the static library */
#else
#define BKS_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define BKS_BEGIN_DECLS extern "C" {
#define BKS_END_DECLS }
#define BKS_INT_ENUM : int /* or C++ would rule out the values of later releases */
#else
#define BKS_BEGIN_DECLS
#define BKS_END_DECLS
#define BKS_INT_ENUM
#endif

BKS_BEGIN_DECLS

typedef enum bks_status BKS_INT_ENUM {
    BKS_OK = 0,
    BKS_END = 1,                 /* nothing is left to visit; not a failure */
    BKS_ERROR_ARGUMENT = 2,      /* the caller broke the function's contract */
    BKS_ERROR_NO_MEMORY = 3,     /* memory or address space ran out */
    BKS_ERROR_NOT_FOUND = 4,     /* no such process, file, region, record or table entry */
    BKS_ERROR_TRUNCATED = 5,     /* the input ends too early */
    BKS_ERROR_MALFORMED = 6,     /* the input contradicts its format */
    BKS_ERROR_UNSUPPORTED = 7,   /* a version, CPU or feature that this build cannot handle */
    BKS_ERROR_LIMIT = 8,         /* the input is past a documented limit */
    BKS_ERROR_UNMAPPED = 9,      /* the target had no memory at this address */
    BKS_ERROR_NOT_IN_DUMP = 10,  /* the target had memory there, but the dump lacks it */
    BKS_ERROR_PERMISSION = 11,   /* the operating system denied access */
    BKS_ERROR_SYSTEM = 12,       /* another operating system error; see bks_error.os_error */
    BKS_ERROR_OVERLAP = 13,      /* the range is already in use */
    BKS_ERROR_MISSING_FILE = 14, /* a module's file cannot be found */
    BKS_ERROR_MISMATCH = 15,     /* a file was found, but it is not the one that the target ran */
    BKS_ERROR_UNAVAILABLE = 16   /* the value cannot be recovered at this frame */
} bks_status;

/* Refuses -fshort-enums, which would change the structs. */
typedef char bks_enums_must_be_ints[sizeof(bks_status) == sizeof(int32_t) ? 1 : -1];

/* The detail behind a failure. */
typedef struct bks_error {
    bks_status status;
    int32_t os_error;  /* errno or GetLastError(), or 0 */
    uint64_t offset;   /* where in the input a parser stopped, or 0 */
    char message[496]; /* names the cause; may quote a target's bytes, so escape it for display */
} bks_error;

typedef enum bks_arch BKS_INT_ENUM {
    BKS_ARCH_X86_64 = 1,
    BKS_ARCH_AARCH64 = 2,
    BKS_ARCH_IA64 = 3 /* Itanium, whose files and dumps alone are read */
} bks_arch;

/* Registers go by their DWARF numbers, but for Itanium's (see target.h). These stand for a role on
 * any CPU that has it. */
enum { BKS_REGISTER_PC = -1, BKS_REGISTER_SP = -2, BKS_REGISTER_FP = -3 };

/* The BKS_VERSION of the library that is running. Signal-safe. */
BKS_API const char *bks_version(void);

/* A short phrase such as "truncated input", for any value. Signal-safe. */
BKS_API const char *bks_status_name(bks_status status);

/* "x86_64", "aarch64", "ia64" or "unknown". Signal-safe. */
BKS_API const char *bks_arch_name(bks_arch arch);

/* The name of a DWARF register, such as "rbx", or NULL if we know none. Signal-safe. */
BKS_API const char *bks_register_name(bks_arch arch, int number);

BKS_END_DECLS
#endif
