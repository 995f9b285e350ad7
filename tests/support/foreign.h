/* A JIT that knows nothing of the library. Its functions call the first of a list and pass it the
 * rest, keep no frame pointer, and have frames of several sizes. For C and C++. */
#ifndef BKS_TESTS_SUPPORT_FOREIGN_H
#define BKS_TESTS_SUPPORT_FOREIGN_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { FOREIGN_PAGE = 4096, FOREIGN_SPACING = 32, FOREIGN_SHAPES = 7 };
enum { FOREIGN_CIE_SIZE = 24, FOREIGN_FDE_SIZE = 48 };

/* Pointer encodings. Any base may go with any format. */
enum {
    FOREIGN_ABSOLUTE = 0,
    FOREIGN_ULEB = 0x01,
    FOREIGN_PCREL = 0x1b,
    FOREIGN_TEXTREL = 0x23,
    FOREIGN_DATAREL = 0x3c,
    FOREIGN_ALIGNED = 0x50
};

typedef void (*foreign_relay)(void *const *rest);

typedef struct foreign_function {
    uint8_t *code;
    uint8_t frame; /* bytes that it takes from the stack */
} foreign_function;

static inline uint8_t *foreign_map(size_t size) {
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        abort();
    return (uint8_t *)pages;
}

static inline uint8_t *foreign_put(uint8_t *at, const void *bytes, size_t size) {
    memcpy(at, bytes, size);
    return at + size;
}

#ifdef __aarch64__
enum { FOREIGN_SIZE = 28, FOREIGN_RETURN = 16 };

/* From the code alignment on; the 0 is the place of the encoding. */
static const uint8_t foreign_cie[] = {4, 0x78, 30, 1, 0, 0x0c, 31, 0};

/* sub sp, sp, N; str x30, [sp]; ldr x16, [x0], 8; blr x16; ldr x30, [sp]; add sp, sp, N; ret */
static inline foreign_function foreign_write_code(uint8_t *code, unsigned shape) {
    const foreign_function function = {code, (uint8_t)(16 + 16 * shape)};
    const uint32_t size = (uint32_t)function.frame << 10;
    const uint32_t words[] = {0xd10003ff | size, 0xf90003fe,        0xf8408410, 0xd63f0200,
                              0xf94003fe,        0x910003ff | size, 0xd65f03c0};
    __builtin___clear_cache((char *)code, (char *)foreign_put(code, words, sizeof words));
    return function;
}

static inline uint8_t *foreign_put_rules(uint8_t *at, uint8_t frame) {
    const uint8_t rules[] = {0x41, 0x0e, frame, 0x41, 0x9e, (uint8_t)(frame / 8),
                             0x43, 0xde, 0x41,  0x0e, 0};
    return foreign_put(at, rules, sizeof rules);
}
#else
enum { FOREIGN_SIZE = 18, FOREIGN_RETURN = 13 };

/* From the code alignment on; the 0 is the place of the encoding. */
static const uint8_t foreign_cie[] = {1, 0x78, 16, 1, 0, 0x0c, 7, 8, 0x90, 1};

/* sub $N, %rsp; mov (%rdi), %rax; add $8, %rdi; call *%rax; add $N, %rsp; ret */
static inline foreign_function foreign_write_code(uint8_t *code, unsigned shape) {
    const uint8_t n = (uint8_t)(8 + 16 * shape);
    const uint8_t bytes[] = {0x48, 0x83, 0xec, n,    0x48, 0x8b, 0x07, 0x48, 0x83,
                             0xc7, 8,    0xff, 0xd0, 0x48, 0x83, 0xc4, n,    0xc3};
    const foreign_function function = {code, n};
    foreign_put(code, bytes, sizeof bytes);
    return function;
}

static inline uint8_t *foreign_put_rules(uint8_t *at, uint8_t frame) {
    const uint8_t rules[] = {0x44, 0x0e, (uint8_t)(frame + 8), 0x4d, 0x0e, 8};
    return foreign_put(at, rules, sizeof rules);
}
#endif

static inline uint8_t *foreign_put_value(uint8_t *at, uint8_t encoding, uint64_t value) {
    if ((encoding & 7) != FOREIGN_ULEB)
        return foreign_put(at, &value, (encoding & 7) ? 1U << ((encoding & 7) - 1) : sizeof value);
    for (; value >= 0x40; value >>= 7) /* and so it is a positive SLEB128 too */
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static inline uint8_t *foreign_fde(uint8_t *table, size_t index) {
    return table + FOREIGN_CIE_SIZE + index * FOREIGN_FDE_SIZE;
}

/* Writes an .eh_frame and returns its size. Addresses count from `base`, and if the encoding says
 * so from their own place as well. */
static inline size_t foreign_write_table(uint8_t *table, const foreign_function *functions,
                                         size_t count, uint8_t encoding, uint64_t base) {
    const uint32_t cie[] = {FOREIGN_CIE_SIZE - 4, 0};
    size_t size = (size_t)(foreign_fde(table, count) - table) + 4;
    memset(table, 0, size);
    uint8_t *fields = foreign_put(foreign_put(table, cie, sizeof cie), "\1zR", 4);
    foreign_put(fields, foreign_cie, sizeof foreign_cie);
    fields[4] = encoding;
    for (size_t i = 0; i < count; i++) {
        uint8_t *at = foreign_fde(table, i);
        const uint32_t head[] = {FOREIGN_FDE_SIZE - 4, (uint32_t)(at + 4 - table)};
        at = foreign_put(at, head, sizeof head);
        uint64_t from = base + ((encoding & 0x70) == 0x10 ? (uintptr_t)at : 0);
        at = foreign_put_value(at, encoding, (uintptr_t)functions[i].code - from);
        at = foreign_put_value(at, encoding, FOREIGN_SIZE);
        foreign_put_rules(at + 1, functions[i].frame);
    }
    return size;
}

#endif
