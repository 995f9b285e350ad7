/* A target from the inside: the accessors, plus what we add to them. */
#ifndef BKS_SPACE_TARGET_H
#define BKS_SPACE_TARGET_H

#include "base/warnings.h"
#include "format/dwarf/cfi.h"
#include "os/self.h"
#include "registry/local.h"

/* What differs between this process and the others. It is reached through pointers so that the
 * objects that a signal handler runs refer to nothing that allocates. */
typedef struct bks_target_services {
    /* A region of this process stays pinned until the caller lets go of *pin. */
    bks_status (*find_region)(bks_target *target, uint64_t pc, bks_module *module, bks_pin *pin);
    bks_status (*each_region)(bks_target *target, bks_module_visitor visit, void *context,
                              bks_error *error);
    /* Optional: a search table for a section that came without one, or NULL. */
    const bks_section *(*index_of)(bks_target *target, const bks_cfi *cfi);
} bks_target_services;

struct bks_target {
    bks_accessors accessors;
    void *context;
    const bks_cpu *cpu;
    bks_memory memory;
    const bks_target_services *services;
    bool is_self;
    bks_warnings warnings;
    uint64_t debt; /* see effort.h */
    /* Optional, for a target that knows its mappings: whether no code can run at `address`. */
    bool (*is_data)(const void *context, uint64_t address);
};

/* Adds a warning, which comes before those of the accessors. Not for this process. */
void bks_target_warn(bks_target *target, const char *message);

/* Like bks_target_find_module(), but leaves the pin, which may be NULL, to the caller. */
bks_status bks_target_pin_module(bks_target *target, uint64_t address, bks_module *module,
                                 bks_pin *pin);

/* These give BKS_ERROR_UNSUPPORTED and BKS_ERROR_NOT_FOUND for a target without the accessor. */
bks_status bks_target_write(bks_target *target, uint64_t address, const void *buffer, size_t size);
bks_status bks_target_find_symbol(bks_target *target, uint64_t address, const char **name,
                                  uint64_t *start);

/* Removes an AArch64 pointer-authentication code, which fills the bits above the address. Bit 55
 * says what they held. Without a mask from the target, addresses are taken to have 48 bits. */
static inline uint64_t bks_strip_signature(const bks_target *target, uint64_t address) {
    if (target->cpu->arch != BKS_ARCH_AARCH64)
        return address;
    if (target->is_self)
        return bks_os_strip_signature(address);
    uint64_t mask = target->accessors.pointer_auth_mask;
    mask = (mask ? mask : UINT64_MAX << 48) | UINT64_MAX << 56;
    return address & BKS_BIT(55) ? address | mask : address & ~mask;
}

#endif
