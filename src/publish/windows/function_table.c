/* Gives Windows a function table for each region.
 *
 * A table that regions shared would have to be replaced when one arrives out of order, and the old
 * one could never be freed: an exception in flight keeps a pointer to its entry for as long as its
 * handlers run. Growable tables are preferred because the kernel, and so ETW, learns of them. */
#include "publish/windows/function_table.h"

#include <stdlib.h>

#include "format/win64/table.h"
#include "os/self.h"
#include "os/windows/images.h"
#include "os/windows/nearby.h"
#include "publish/publishers.h"
#include "publish/windows/continuations.h"
#include "registry/record.h"

typedef DWORD(NTAPI *add_growable)(void **handle, RUNTIME_FUNCTION *entries, DWORD count,
                                   DWORD capacity, ULONG_PTR base, ULONG_PTR end);
typedef void(NTAPI *delete_growable)(void *handle);

typedef struct table {
    struct table *next_doomed;
    void *handle; /* NULL unless it is growable */
    void *xdata;  /* the copy near the code, or NULL if the info is used where it lies */
    size_t xdata_size;
    RUNTIME_FUNCTION entries[];
} table;

typedef struct publisher {
    const bks_jit_options *options;
    add_growable add;
    delete_growable delete;
    bks_windows_function set_continuations;
    table *doomed;
} publisher;

bool bks_function_table_forces_fallback;

static bks_status open_publisher(const bks_jit_options *options, void **state, bks_error *error) {
    publisher *self = calloc(1, sizeof *self);
    if (!self)
        return bks_fail_no_memory(error);
    self->options = options;
    self->delete =
        (delete_growable)bks_windows_find_function(L"ntdll.dll", "RtlDeleteGrowableFunctionTable");
    if (self->delete && !bks_function_table_forces_fallback)
        self->add =
            (add_growable)bks_windows_find_function(L"ntdll.dll", "RtlAddGrowableFunctionTable");
    self->set_continuations = bks_continuations_setter();
    *state = self;
    return BKS_OK;
}

static void free_table(table *doomed) {
    if (doomed->xdata)
        bks_nearby_give(doomed->xdata, doomed->xdata_size);
    free(doomed);
}

static uint64_t thunk_to(void *xdata, uint64_t handler) {
    return bks_address(bks_nearby_thunk(xdata, handler));
}

static bks_status move_near(const bks_registry_region *record, const bks_win64_tables *tables,
                            table *made, uint64_t *base, bks_error *error) {
    made->xdata_size = tables->xdata->size;
    BKS_TRY(bks_nearby_take(record->start, record->start + record->code_size, made->xdata_size,
                            &made->xdata, error));
    *base = bks_min(record->start, bks_address(made->xdata));
    const bks_win64_destination to = {
        *base, bks_address(made->xdata), made->entries, made->xdata, thunk_to, made->xdata};
    return bks_win64_move(tables, &to, error);
}

static bks_status check_in_place(const bks_section *xdata, bks_error *error) {
    uint8_t live[4096];
    for (size_t done = 0, size; done < xdata->size; done += size) {
        size = bks_min(xdata->size - done, sizeof live);
        if (bks_os_guarded_read(xdata->address + done, live, size) != BKS_OK ||
            memcmp(live, (const uint8_t *)xdata->data + done, size) != 0)
            return bks_fail(error, BKS_ERROR_ARGUMENT,
                            "unwind info with handlers cannot be moved, so it must really lie at "
                            "its address 0x%" PRIx64,
                            xdata->address);
    }
    return BKS_OK;
}

static bks_status fill(const bks_registry_region *record, const bks_section *pdata, table *made,
                       uint64_t *base, bks_error *error) {
    const bks_section xdata = bks_record_section(bks_record_span(record), BKS_ITEM_XDATA);
    const bks_win64_tables tables = {pdata->address, pdata, &xdata, NULL};
    if (xdata.address % sizeof(DWORD) == 0 && bks_win64_is_movable(&tables))
        return move_near(record, &tables, made, base, error);
    *base = pdata->address;
    memcpy(made->entries, pdata->data, pdata->size);
    return check_in_place(&xdata, error);
}

static bks_status hand_over(const publisher *self, const bks_registry_region *record, table *made,
                            DWORD count, uint64_t base, bks_error *error) {
    /* A growable table claims every address from its base up, which may hold other regions. */
    if (self->add && base >= record->start &&
        self->add(&made->handle, made->entries, count, count, base,
                  record->start + record->code_size) == 0)
        return BKS_OK;
    made->handle = NULL;
    if (RtlAddFunctionTable(made->entries, count, base))
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_SYSTEM, "Windows refused the region's function table");
}

static bks_status add(void *state, const bks_registry_region *record, void **slot,
                      bks_error *error) {
    const publisher *self = state;
    const bks_section pdata = bks_record_section(bks_record_span(record), BKS_ITEM_PDATA);
    *slot = NULL;
    if (!pdata.size)
        return BKS_OK;
    if (bks_windows_is_in_image(record->start)) {
        if (self->options->backing != BKS_BACKING_DLL)
            bks_diagnose(self->options,
                         "the code at 0x%" PRIx64 " lies in a loaded image, where Windows reads "
                         "only that image's function table, so exceptions cannot cross it",
                         record->start);
        return BKS_OK;
    }
    table *made = calloc(1, sizeof *made + pdata.size);
    if (!made)
        return bks_fail_no_memory(error);
    uint64_t base = 0;
    bks_status status = fill(record, &pdata, made, &base, error);
    if (status == BKS_OK)
        status =
            hand_over(self, record, made, (DWORD)(pdata.size / sizeof *made->entries), base, error);
    if (status != BKS_OK) {
        free_table(made);
        return status;
    }
    bks_continuations_add(self->set_continuations, record, self->options);
    *slot = made;
    return BKS_OK;
}

/* Regions go newest first, and Wine searches its list of tables from the oldest. Deleting them in
 * reverse keeps the end of a JIT linear. */
static void remove_region(void *state, const bks_registry_region *record, void **slot) {
    publisher *self = state;
    table *doomed = *slot;
    if (doomed) {
        bks_continuations_remove(self->set_continuations, record);
        doomed->next_doomed = self->doomed;
        self->doomed = doomed;
    }
}

static void finish(void *state) {
    publisher *self = state;
    while (self->doomed) {
        table *doomed = self->doomed;
        self->doomed = doomed->next_doomed;
        if (doomed->handle)
            self->delete(doomed->handle);
        else
            (void)RtlDeleteFunctionTable(doomed->entries);
        free_table(doomed);
    }
}

static bool is_known(uint64_t address) {
    DWORD64 base;
    return RtlLookupFunctionEntry(address, &base, NULL) != NULL;
}

const bks_publisher bks_unwinder_publisher = {.flag = BKS_PUBLISH_UNWINDER,
                                              .is_known = is_known,
                                              .has_slot = true,
                                              .open = open_publisher,
                                              .close = free,
                                              .add = add,
                                              .remove = remove_region,
                                              .finish = finish};
