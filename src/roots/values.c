#include "roots/values.h"

#include "arch/sites.h"

enum { VECTOR_SIZE = 16 };

typedef struct transfer {
    const bks_walker *walker;
    uint8_t *buffer;
    size_t size;
    bool write;
} transfer;

/* Not memcpy: ASan's would take another frame's slots for an overflow. */
BKS_UNSANITIZED static void copy_bytes(volatile uint8_t *to, const volatile uint8_t *from,
                                       size_t size) {
    for (; size >= sizeof(uint64_t); size -= 8, to += 8, from += 8)
        *(volatile uint64_t *)to = *(const volatile uint64_t *)from;
    while (size--)
        *to++ = *from++;
}

static bks_status transfer_memory(const transfer *t, uint64_t address, size_t size) {
    bks_target *target = t->walker->target;
    if (bks_is_direct(t->walker, address, size)) {
        uint8_t *place = bks_pointer(address);
        copy_bytes(t->write ? place : t->buffer, t->write ? t->buffer : place, size);
        return BKS_OK;
    }
    if (!t->write)
        return bks_target_read(target, address, t->buffer, size);
    return bks_target_write(target, address, t->buffer, size);
}

/* Where a hook's trampoline keeps the whole of a vector register, or 0. Only in its caller's frame
 * does the first general register lie at this distance from the SP. */
static uint64_t hooked_vector(const bks_walker *walker, unsigned number) {
    const bks_cpu *cpu = walker->target->cpu;
    const bks_frame_state *frame = &walker->frame;
    uint64_t index = (uint64_t)number - cpu->vector_first;
    if (!cpu->sites || !cpu->sites->hooked_vector || index >= cpu->vector_count ||
        !(frame->known & frame->saved & 1) ||
        frame->words[0] != frame->sp - cpu->sites->hooked_general)
        return 0;
    return frame->sp - cpu->sites->hooked_vector + index * VECTOR_SIZE;
}

static bks_status transfer_register(const transfer *t, const bks_location *location) {
    const bks_cpu *cpu = t->walker->target->cpu;
    const bks_frame_state *frame = &t->walker->frame;
    unsigned slot = bks_cpu_slot(cpu, location->number);
    size_t skip = (uint32_t)location->offset / 8;
    uint64_t vector = hooked_vector(t->walker, location->number);
    if (vector && bks_fits(skip, t->size, VECTOR_SIZE))
        return transfer_memory(t, vector + skip, t->size);
    size_t width = slot >= cpu->general_count ? cpu->slotted_size : sizeof(uint64_t);
    bool has_xsave =
        cpu->sites && cpu->sites->hooks_use_xsave && (frame->known & BKS_BIT(BKS_XSAVE_SLOT));
    if (slot == BKS_NO_SLOT || !bks_fits(skip, t->size, width)) {
        if (!has_xsave || skip)
            return BKS_ERROR_UNAVAILABLE;
        BKS_TRY(bks_xsave_transfer(bks_pointer(frame->words[BKS_XSAVE_SLOT]), location->number,
                                   slot == BKS_NO_SLOT ? 0 : width, t->buffer, t->size, t->write));
        if (slot == BKS_NO_SLOT)
            return BKS_OK;
    }
    if (frame->saved & frame->known & BKS_BIT(slot))
        return transfer_memory(t, frame->words[slot] + skip, bks_min(t->size, width));
    uint64_t value;
    if (t->write || !bks_fits(skip, t->size, sizeof value))
        return BKS_ERROR_UNAVAILABLE;
    BKS_TRY(bks_base_register(t->walker, location->number, &value));
    memcpy(t->buffer, (const uint8_t *)&value + skip, t->size);
    return BKS_OK;
}

static bks_status transfer_location(const transfer *t, const bks_location *location) {
    if (t->walker->guessed)
        return BKS_ERROR_UNAVAILABLE;
    if (location->kind == BKS_LOCATION_REGISTER)
        return transfer_register(t, location);
    if (t->write && location->kind != BKS_LOCATION_INDIRECT)
        return BKS_ERROR_ARGUMENT;
    uint64_t value = (uint64_t)location->value;
    if (location->kind != BKS_LOCATION_CONSTANT) {
        BKS_TRY(bks_base_register(t->walker, location->number, &value));
        value += (uint64_t)location->offset;
    }
    if (location->kind == BKS_LOCATION_INDIRECT)
        return transfer_memory(t, value, t->size);
    memcpy(t->buffer, &value, bks_min(t->size, sizeof value));
    return BKS_OK;
}

bks_status bks_location_read(const bks_location *location, const bks_cursor *cursor, void *buffer,
                             size_t size) {
    memset(buffer, 0, size);
    const transfer t = {bks_const_walker_of(cursor), buffer, bks_min(size, location->size), false};
    return transfer_location(&t, location);
}

bks_status bks_location_write(const bks_location *location, const bks_cursor *cursor,
                              const void *buffer, size_t size) {
    const transfer t = {bks_const_walker_of(cursor), bks_pointer(bks_address(buffer)),
                        bks_min(size, location->size), true};
    return transfer_location(&t, location);
}

bks_status bks_site_read(const bks_site *site, size_t index, const bks_cursor *cursor,
                         uint64_t *value) {
    bks_location location;
    BKS_TRY(bks_site_location(site, index, &location));
    return bks_location_read(&location, cursor, value, sizeof *value);
}
