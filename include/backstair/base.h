/* Statuses, errors and the few types that every other header shares.
 *
 * Each function's comment ends with one of three words:
 *   Signal-safe  no lock, allocation or change to errno; also thread-safe
 *   Thread-safe  may run beside any other call, but not in a signal handler
 *   Exclusive    no other call may use the same object meanwhile
 *
 * A struct that begins with `size` can grow. Set that field to the struct's sizeof and zero the
 * fields that you do not use. */
#ifndef BACKSTAIR_BASE_H
#define BACKSTAIR_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The release that these headers belong to. */
#define BKS_VERSION "1.0.0"
#define BKS_VERSION_MAJOR 1
#define BKS_VERSION_MINOR 0

#if !defined(_WIN32)
#define BKS_API __attribute__((visibility("default")))
#elif defined(BKS_BUILDING_DLL)
#define BKS_API __declspec(dllexport)
#else
#define BKS_API
#endif

#ifdef __cplusplus
#define BKS_BEGIN_DECLS extern "C" {
#define BKS_END_DECLS }
#else
#define BKS_BEGIN_DECLS
#define BKS_END_DECLS
#endif

BKS_BEGIN_DECLS

typedef enum bks_status {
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

/* The detail behind a failure. Every `error` parameter is optional, belongs to the caller and is
 * written only on failure. */
typedef struct bks_error {
    bks_status status;
    int32_t os_error;  /* errno or GetLastError(), or 0 */
    uint64_t offset;   /* where in the input a parser stopped, or 0 */
    char message[496]; /* names the cause; may quote a target's bytes, so escape it for display */
} bks_error;

typedef enum bks_arch { BKS_ARCH_X86_64 = 1, BKS_ARCH_AARCH64 = 2 } bks_arch;

/* Registers go by their DWARF numbers on every system. These stand for a role on any CPU. */
enum { BKS_REGISTER_PC = -1, BKS_REGISTER_SP = -2, BKS_REGISTER_FP = -3 };

/* The BKS_VERSION of the library that is running. Signal-safe. */
BKS_API const char *bks_version(void);

/* A short phrase such as "truncated input". Signal-safe. */
BKS_API const char *bks_status_name(bks_status status);

/* "x86_64" or "aarch64". Signal-safe. */
BKS_API const char *bks_arch_name(bks_arch arch);

/* The name of a DWARF register, such as "rbx", or NULL if we know none. Signal-safe. */
BKS_API const char *bks_register_name(bks_arch arch, int number);

BKS_END_DECLS
#endif
