/* A target from the inside: its accessors, and the space that is built on them.
 *
 * A target may lie on a base, which may lie on another. Whatever the upper one lacks, or does not
 * find, is asked of the next. */
#ifndef BKS_SPACE_TARGET_H
#define BKS_SPACE_TARGET_H

#include "os/self.h"
#include "space/space.h"

enum { BKS_MAX_LAYERS = 4 }; /* the base included */
enum { BKS_ROW_PROGRAM_SIZE = 256 };

struct bks_target {
    bks_accessors accessors;
    void *context;
    const bks_cpu *cpu;
    bks_memory memory;
    bool is_self;
    uint64_t debt; /* see unwind/effort.h */
    bks_space space;
    /* Not in this process: for the expressions of a row that is made for one step. */
    uint8_t row_program[BKS_ROW_PROGRAM_SIZE];
};

/* Runs the statement that follows for the target, and then for each beneath it. */
#define BKS_EACH_LAYER(layer, target)                                                              \
    for (bks_target * (layer) = (bks_target *)(target); (layer); (layer) = (layer)->accessors.base)

/* It rises whenever what any layer gave before ceases to be valid. */
static inline uint64_t bks_target_refreshes(const bks_target *target) {
    uint64_t refreshes = 0;
    BKS_EACH_LAYER (layer, target)
        refreshes += layer->space.refreshes;
    return refreshes;
}

/* Like bks_target_find_module(), but leaves the pin, which may be NULL, to the caller. It is fit
 * for walks: in this process it makes no system call, and so has not proved the module's path. */
bks_status bks_target_pin_module(bks_target *target, uint64_t address, bks_module *module,
                                 bks_pin *pin);

/* The accessors of these names. Where no layer has one, writing gives BKS_ERROR_UNSUPPORTED and the
 * others BKS_ERROR_NOT_FOUND. */
bks_status bks_target_write(bks_target *target, uint64_t address, const void *buffer, size_t size);
bks_status bks_target_find_symbol(bks_target *target, uint64_t address, const char **name,
                                  uint64_t *start);
bks_status bks_target_stack_bounds(const bks_target *target, uint64_t thread, uint64_t sp,
                                   uint64_t *low, uint64_t *high);
bks_status bks_target_read_register(const bks_target *target, uint64_t thread, uint32_t number,
                                    uint64_t *value);
bks_status bks_target_describe_frame(const bks_target *target, uint64_t thread,
                                     const struct bks_cursor *cursor, bks_frame_layout *layout);

/* The layer whose `read` serves the target, if that can say why a page is missing; or NULL. */
static inline const bks_target *bks_target_explainer(const bks_target *target) {
    while (!target->accessors.read)
        target = target->accessors.base;
    return target->accessors.why_missing ? target : NULL;
}

/* Fails with the error that a callback left in `cause`. If it left none for this status, the
 * message begins with `what`. */
bks_status bks_pass_on(bks_error *error, bks_status status, const bks_error *cause,
                       const char *what);

/* Where the function that holds `address` begins, by any symbol that the target knows; or 0. */
uint64_t bks_target_find_entry(bks_target *target, uint64_t address);

/* As the code sources'. `word` is the address of one that code calls or jumps through. */
bks_import bks_target_find_import(bks_target *target, uint64_t word);
bool bks_target_is_only_called(bks_target *target, uint64_t function);

/* Runs each layer's fix_return, the lowest first, with its own word of `states`. */
bks_status bks_target_fix_return(const bks_target *target, bks_return *frame,
                                 uint64_t states[BKS_MAX_LAYERS]);

/* Removes an AArch64 pointer-authentication code, which fills the bits above the address. Bit 55
 * says what they held. Without a mask from the target, addresses are taken to have 48 bits. */
static inline uint64_t bks_strip_signature(const bks_target *target, uint64_t address) {
    if (!target->cpu->signs_returns)
        return address;
    while (!target->accessors.pointer_auth_mask && target->accessors.base)
        target = target->accessors.base;
    if (target->is_self)
        return bks_os_strip_signature(address);
    uint64_t mask = target->accessors.pointer_auth_mask;
    mask = (mask ? mask : UINT64_MAX << 48) | UINT64_MAX << 56;
    return address & BKS_BIT(55) ? address | mask : address & ~mask;
}

#endif
