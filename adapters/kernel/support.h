/* Errors, arrays and files for the rest of this library. */
#ifndef BKS_KERNEL_SUPPORT_H
#define BKS_KERNEL_SUPPORT_H

#include <backstair/base.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BIT(number) (UINT64_C(1) << (number))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const bks_status outcome = (call);                                                         \
        if (outcome != BKS_OK)                                                                     \
            return outcome;                                                                        \
    } while (0)

/* The smallest page of any kernel. */
enum { PAGE = 4096, WORD = 8 };

void describe_failure(bks_error *error, bks_status status, const char *format, ...) PRINTF(3, 4);

/* Fills in `error` and yields `status`. A macro, so that static analysis sees the result. */
#define FAIL(error, status, ...)                                                                   \
    (describe_failure(error, status, __VA_ARGS__), (bks_status)(status))
#define FAIL_NO_MEMORY(error) FAIL(error, BKS_ERROR_NO_MEMORY, "out of memory")

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static inline bool within(uint64_t address, uint64_t start, uint64_t end) {
    return start <= address && address < end;
}

/* A little-endian number of at most 8 bytes. */
static inline uint64_t load(const void *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

/* A growing array. All zeros is an empty one. */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* `items` is the address of an array's pointer. */
bool array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size);

/* These yield false if memory runs out. */
#define RESERVE(array, more)                                                                       \
    ((array).count + (more) <= (array).capacity ||                                                 \
     array_reserve(&(array).items, &(array).capacity, (array).count + (more),                      \
                   sizeof((array).items[0])))
#define APPEND(array, item)                                                                        \
    (RESERVE(array, 1) ? ((array).items[(array).count] = (item), (array).count += 1, true) : false)

/* For arrays whose items begin with a uint64_t key. The search gives the number of items whose key
 * is at most `key`. */
int compare_keys(const void *a, const void *b);
size_t count_up_to(const void *items, size_t count, size_t item_size, uint64_t key);
#define COUNT_UP_TO(array, key)                                                                    \
    count_up_to((array).items, (array).count, sizeof((array).items[0]), key)
#define SORT(array, comparison)                                                                    \
    ((array).count ? qsort((array).items, (array).count, sizeof((array).items[0]), comparison)     \
                   : (void)0)

/* Opens a regular file read-only, and never waits on a FIFO or wakes a device. Only the dump
 * itself may be a file of /proc. */
bks_status open_regular(const char *path, bool is_dump, int *descriptor, uint64_t *size,
                        bks_error *error);

#endif
