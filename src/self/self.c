/* This process as a target. */
#include "self/self.h"

#include "locate/own_file.h"
#include "os/self.h"
#include "registry/lookup.h"
#include "registry/record.h"
#include "self/foreign.h"

static bks_status write_memory(void *context, uint64_t address, const void *buffer, size_t length) {
    (void)context;
    return bks_os_guarded_write(address, buffer, length);
}

static bks_status stack_bounds(void *context, uint64_t thread, uint64_t sp, uint64_t *low,
                               uint64_t *high) {
    (void)context, (void)thread;
    *low = bks_os_stack_pointer();
    *high = bks_os_stack_top(*low);
    return *low <= sp && sp < *high ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static void describe(const bks_registry_region *region, bks_module *module) {
    *module = (bks_module){0};
    (void)bks_record_describe(bks_record_span(region), module);
    module->sections[BKS_SECTION_REGION].address = bks_address(region);
}

static bks_status find_region(bks_space *space, void *state, uint64_t pc, bks_module *module,
                              bks_pin *pin) {
    (void)space, (void)state;
    const bks_registry_region *region = bks_registry_find_local(pc, pin);
    if (!region)
        return BKS_ERROR_NOT_FOUND;
    describe(region, module);
    return BKS_OK;
}

static bks_status each_region_of(bks_registry_header *registry, const bks_listing *listing) {
    for (uint64_t from = 0;;) {
        bks_pin pin;
        const bks_registry_region *region = bks_registry_first_from(registry, from, &pin);
        if (!region)
            return BKS_OK;
        from = region->start + 1;
        bks_module module;
        describe(region, &module);
        bks_status status = listing->visit(listing->context, &module);
        bks_registry_unpin(pin);
        BKS_TRY(status);
    }
}

static bks_status each_region(bks_space *space, void *state, const bks_listing *listing) {
    (void)space, (void)state;
    for (bks_registry_header *r = bks_registry_first(); r; r = bks_registry_next(r))
        BKS_TRY(each_region_of(r, listing));
    return BKS_OK;
}

static bks_status find_image(bks_space *space, void *state, uint64_t pc, bks_module *module,
                             bks_pin *pin) {
    (void)space, (void)state, (void)pin;
    *module = (bks_module){0};
    return bks_os_find_module(pc, false, module);
}

static void identify_image(uint64_t pc, bks_module *module) {
    *module = (bks_module){0};
    (void)bks_os_find_module(pc, true, module);
}

static void prove_path(bks_module *module) { (void)bks_own_file_prove(module, NULL); }

static bks_status each_image(bks_space *space, void *state, const bks_listing *listing) {
    (void)space, (void)state;
    for (size_t index = 0;; index++) {
        bks_module module = {0};
        if (bks_os_module_at(index, &module) != BKS_OK)
            return BKS_OK;
        prove_path(&module);
        BKS_TRY(listing->visit(listing->context, &module));
    }
}

/* Both lend their bytes where they lie, since a walk here cannot allocate copies. */
static const bks_code_source regions = {.is_signal_safe = true,
                                        .lifetime = BKS_UNTIL_RETIRED,
                                        .find = find_region,
                                        .each_region = each_region};
static const bks_code_source images = {.is_signal_safe = true,
                                       .lifetime = BKS_UNTIL_UNLOADED,
                                       .find = find_image,
                                       .identify = identify_image,
                                       .complete = prove_path,
                                       .each_module = each_image};

static bks_target self = {
    .accessors = {.size = sizeof(bks_accessors),
                  .kind = "process",
                  .arch = BKS_HOST_ARCH,
                  .windows = BKS_HOST_IS_WINDOWS,
                  .read = bks_os_guarded_reader,
                  .write = write_memory,
                  .stack_bounds = stack_bounds},
    .cpu = &BKS_HOST_CPU,
    .memory = {.read = bks_os_guarded_reader},
    .is_self = true,
    .space = {.target = &self,
              .sources = {{&regions, NULL},
                          {&images, NULL},
                          {BKS_HOST_IS_WINDOWS ? &bks_own_function_tables_source
                                               : &bks_own_unwinders_source,
                           NULL},
                          {BKS_HOST_IS_WINDOWS ? NULL : &bks_own_gdb_list_source, NULL}}},
};

bks_target *bks_target_self(void) { return &self; }

uint64_t bks_registry_anchor_address(void) { return bks_address(&bks_anchor); }

/* The cursor is being written, so its page is sound too if that is the next. */
static void allow_direct_loads(bks_walker *walker) {
    uint64_t sp = bks_os_stack_pointer();
    if (!(walker->flags & BKS_WALK_CHECK_PAGES)) {
        walker->window = bks_window_at(sp);
        return;
    }
    walker->window = (bks_window){sp, bks_align_up(sp + 1, BKS_SMALLEST_PAGE)};
    if (bks_address(walker) + sizeof *walker - 1 - walker->window.high < BKS_SMALLEST_PAGE)
        walker->window.high += BKS_SMALLEST_PAGE;
}

/* A switch returns, so the PC after one is never a function's first. The search is spared where the
 * SP's alignment or the link register shows a return address already. */
void bks_walker_notice_entry(bks_walker *walker) {
    enum { CALL_ALIGNMENT = 16 };
    const bks_frame_state *frame = &walker->frame;
    uint64_t link = 0;
    bks_fault ignored;
    if (!BKS_HOST_CALL_PUSHES)
        (void)bks_walker_get(walker, frame, BKS_HOST_CPU.return_slot, &link, &ignored);
    bks_procedure function = {.size = sizeof function};
    if ((BKS_HOST_CALL_PUSHES ? frame->sp % CALL_ALIGNMENT != 0 : link != frame->pc) &&
        bks_target_find_procedure(&self, frame->pc, &function) == BKS_OK &&
        function.start == frame->pc)
        walker->at_return_address = false;
}

bks_status bks_cursor_init_captured(bks_cursor *cursor, uint32_t flags,
                                    const bks_registers *registers) {
    bks_status status = bks_cursor_init(cursor, &self, registers, flags | BKS_WALK_RETURN_ADDRESS);
    allow_direct_loads(bks_walker_of(cursor));
    return status;
}

bks_status bks_cursor_init_context(bks_cursor *cursor, const void *context, uint32_t flags) {
    bks_walker *walker = bks_walker_of(cursor);
    bks_walker_init(walker, &self, flags);
    allow_direct_loads(walker);
    for (unsigned slot = 0; slot < BKS_SLOT_COUNT; slot++) {
        uint64_t address = bks_os_context_slot(context, slot);
        if (address)
            bks_frame_set_address(&walker->frame, slot, address);
    }
    BKS_TRY(bks_walker_start(walker));
    unsigned slot = flags & BKS_WALK_RETURN_ADDRESS ? bks_os_swapped_return_slot(walker->frame.pc)
                                                    : BKS_NO_SLOT;
    if (slot != BKS_NO_SLOT) {
        bks_frame_set_address(&walker->frame, BKS_HOST_PC, bks_os_context_slot(context, slot));
        bks_walker_start(walker);
    } else if (flags & BKS_WALK_RETURN_ADDRESS) {
        bks_walker_notice_entry(walker);
    }
    return BKS_OK;
}
