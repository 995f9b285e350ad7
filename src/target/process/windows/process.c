#include "target/process/windows/process.h"

#include <backstair/mappings.h>
#include <stdlib.h>

#include "locate/options.h"
#include "os/windows/images.h"

enum { PAGE = 4096 };

static bool read_now(const bks_process *process, uint64_t address, void *buffer, size_t length) {
    return ReadProcessMemory(process->handle, bks_pointer(address), buffer, length, NULL);
}

/* A page that is not kept would be read later, when its thread has run on. */
static const uint8_t *kept_page(bks_process *process, uint64_t address) {
    uint8_t *page = bks_map_get(&process->pages, address);
    if (page || !process->keeps_pages)
        return page;
    page = malloc(PAGE);
    bool is_unmapped = page && !read_now(process, address, page, PAGE);
    if (page && !is_unmapped && bks_map_put(&process->pages, address, page))
        return page;
    process->is_starved |= !is_unmapped;
    free(page);
    return NULL;
}

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    bks_process *process = context;
    uint64_t end;
    if (!bks_add(address, length, &end))
        return BKS_ERROR_UNMAPPED;
    for (uint8_t *out = buffer; address < end;) {
        size_t size = bks_min(PAGE - address % PAGE, end - address);
        const uint8_t *page = kept_page(process, bks_align_down(address, PAGE));
        if (page) {
            memcpy(out, page + address % PAGE, size);
        } else {
            while (!process->keeps_pages && address + size < end &&
                   !kept_page(process, address + size))
                size = bks_min(size + PAGE, end - address);
            if (!read_now(process, address, out, size))
                return BKS_ERROR_UNMAPPED;
        }
        out += size;
        address += size;
    }
    return BKS_OK;
}

static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_process *process = context;
    if (index >= BKS_ITEM_COUNT(process->threads, bks_process_thread))
        return BKS_END;
    *thread = BKS_ITEMS(process->threads, bks_process_thread)[index].thread;
    return BKS_OK;
}

static void forget(bks_process *process) {
    BKS_FOR_EACH (bks_process_thread, each, process->threads)
        free((void *)each->thread.name);
    bks_writer_deinit(&process->threads);
    bks_map_deinit(&process->pages, free);
    process->is_starved = false;
}

static void add_image(bks_process *process, HMODULE handle, bks_writer *mappings) {
    uint8_t headers[PAGE];
    bks_pe pe;
    if (!read_now(process, bks_address(handle), headers, sizeof headers) ||
        bks_pe_parse((bks_span){headers, sizeof headers}, BKS_PE_LOADED, &pe, NULL) != BKS_OK)
        return; /* it has been unloaded */
    bks_mapping *mapping = bks_write_zeros(mappings, sizeof *mapping);
    if (!mapping)
        return;
    mapping->start = bks_address(handle);
    mapping->end = mapping->start + pe.header.image_size;
    SetLastError(ERROR_SUCCESS);
    mapping->path = bks_windows_image_path(process->handle, handle);
    process->is_starved |= !mapping->path && GetLastError() == ERROR_OUTOFMEMORY;
}

static bks_status set_mappings(bks_process *process, bks_error *error) {
    size_t count = 0;
    HMODULE *handles = bks_windows_list_images(process->handle, &count);
    if (!handles)
        return bks_fail_win32(error, GetLastError(),
                              "cannot list the modules of process %lu, which may be starting or "
                              "ending",
                              process->id);
    bks_writer mappings = {0};
    for (size_t i = 0; i < count; i++)
        add_image(process, handles[i], &mappings);
    free((void *)handles);
    const bks_process_map map = {.size = sizeof map,
                                 .mappings = BKS_ITEMS(mappings, bks_mapping),
                                 .mapping_count = BKS_ITEM_COUNT(mappings, bks_mapping),
                                 .live_id = process->id};
    bks_status status = bks_target_set_mappings(process->target, &map, error);
    process->is_starved |= mappings.failed;
    for (size_t i = 0; i < map.mapping_count; i++)
        free((void *)map.mappings[i].path);
    bks_writer_deinit(&mappings);
    return status;
}

static bks_status pass_over(void *context, const bks_module *module) {
    (void)context, (void)module;
    return BKS_OK;
}

static bks_status refresh(void *context, bks_error *error) {
    bks_process *process = context;
    forget(process);
    if (WaitForSingleObject(process->handle, 0) == WAIT_OBJECT_0)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "process %lu has exited", process->id);
    BKS_TRY(set_mappings(process, error));
    /* Listing the images opens their files, which the threads should not have to wait for. */
    BKS_TRY(bks_target_each_module(process->target, pass_over, NULL, error));
    if (process->takes_snapshots)
        BKS_TRY(bks_process_snapshot_threads(process, error));
    return process->is_starved ? bks_fail_no_memory(error) : BKS_OK;
}

static void destroy(void *context) {
    bks_process *process = context;
    forget(process);
    if (process->handle)
        CloseHandle(process->handle);
    free(process);
}

static bks_status attach(bks_process *process, uint64_t id, bks_error *error) {
    process->id = (DWORD)id;
    if (process->takes_snapshots && id == GetCurrentProcessId())
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "a process cannot stop itself; use bks_target_self()");
    if (process->id == id)
        process->handle = OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ | SYNCHRONIZE,
                                      FALSE, process->id);
    if (!process->handle && (process->id != id || GetLastError() == ERROR_INVALID_PARAMETER))
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "no such process: %" PRIu64, id);
    if (!process->handle)
        return bks_fail_win32(error, GetLastError(),
                              "cannot open process %lu; another user's needs an administrator",
                              process->id);
    BOOL is_32_bit = FALSE;
    if (IsWow64Process(process->handle, &is_32_bit) && is_32_bit)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "process %lu is 32-bit, and only 64-bit ones are supported", process->id);
    return BKS_OK;
}

bks_status bks_target_open_process(uint64_t pid, const bks_open_options *options,
                                   bks_target **target, bks_error *error) {
    bks_open_options ours;
    BKS_TRY(bks_open_options_import(&ours, options, error));
    if (!target)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the target must not be NULL");
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .kind = "process",
                                     .arch = BKS_ARCH_X86_64,
                                     .windows = true,
                                     .read = read_memory,
                                     .thread_at = thread_at,
                                     .refresh = refresh,
                                     .destroy = destroy,
                                     .files = &ours};
    bks_process *process = calloc(1, sizeof *process);
    if (!process)
        return bks_fail_no_memory(error);
    process->takes_snapshots = !(ours.flags & BKS_OPEN_NO_STOP);
    bks_status status = attach(process, pid, error);
    if (status == BKS_OK)
        status = bks_target_create(&accessors, process, &process->target, error);
    if (status != BKS_OK) {
        destroy(process);
        return status;
    }
    status = refresh(process, error);
    if (status == BKS_OK)
        *target = process->target;
    else
        bks_target_destroy(process->target);
    return status;
}
