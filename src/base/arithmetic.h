/* Arithmetic on untrusted sizes and addresses. */
#ifndef BKS_BASE_ARITHMETIC_H
#define BKS_BASE_ARITHMETIC_H

#include <stdbool.h>
#include <stdint.h>

/* These return false on overflow. */
static inline bool bks_add(uint64_t a, uint64_t b, uint64_t *sum) {
    *sum = a + b;
    return *sum >= a;
}

static inline bool bks_multiply(uint64_t a, uint64_t b, uint64_t *product) {
    *product = a * b;
    return a == 0 || *product / a == b;
}

/* Whether [offset, offset + length) lies within [0, size). */
static inline bool bks_fits(uint64_t offset, uint64_t length, uint64_t size) {
    return offset <= size && length <= size - offset;
}

/* `alignment` is a power of two. */
static inline uint64_t bks_align_down(uint64_t value, uint64_t alignment) {
    return value & ~(alignment - 1);
}

static inline uint64_t bks_align_up(uint64_t value, uint64_t alignment) {
    return bks_align_down(value + alignment - 1, alignment);
}

static inline uint64_t bks_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t bks_max(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* A three-way comparison for qsort. */
static inline int bks_compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

/* Addresses of this process, to and from the form that targets use. */
static inline uint64_t bks_address(const void *pointer) { return (uint64_t)(uintptr_t)pointer; }
static inline void *bks_pointer(uint64_t address) { return (void *)(uintptr_t)address; }

#endif
