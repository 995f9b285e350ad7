#include "target/process/windows/process.h"

#include <backstair/open.h>
#include <stdarg.h>
#include <stdlib.h>

#include "target/options.h"

enum { PAGE = 4096, MAX_WARNINGS = 256 };

static const char *warning_at(void *context, size_t index) {
    const bks_writer *warnings = &((bks_process *)context)->warnings;
    return index < warnings->size / sizeof(char *) ? ((char **)warnings->data)[index] : NULL;
}

void bks_process_warn(bks_process *process, const char *format, ...) {
    enum { LONGEST = 512 };
    if (warning_at(process, MAX_WARNINGS))
        return;
    bool is_last = warning_at(process, MAX_WARNINGS - 1);
    char *text = malloc(LONGEST);
    char **slot = text ? (char **)bks_write_zeros(&process->warnings, sizeof text) : NULL;
    if (!slot) {
        free(text);
        process->is_starved = true;
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, LONGEST, format, arguments);
    va_end(arguments);
    if (is_last)
        memcpy(text, BKS_FURTHER_WARNINGS, sizeof BKS_FURTHER_WARNINGS);
    *slot = text;
}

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

static bks_status module_at(void *context, size_t index, bks_module *module) {
    const bks_process_image *image = bks_process_image_at(context, index);
    if (image)
        *module = image->module;
    return image ? BKS_OK : BKS_END;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    const bks_process_image *image;
    for (size_t i = 0; (image = bks_process_image_at(context, i)); i++)
        if (image->module.start <= pc && pc < image->module.end)
            return module_at(context, i, module);
    return BKS_ERROR_NOT_FOUND;
}

static bks_status thread_at(void *context, size_t index, bks_thread *thread) {
    const bks_process_thread *found = bks_process_thread_at(context, index);
    if (found)
        *thread = found->thread;
    return found ? BKS_OK : BKS_END;
}

static void forget(bks_process *process) {
    bks_process_forget_threads(process);
    bks_process_forget_images(process);
    bks_map_deinit(&process->pages, free);
    for (size_t i = 0; warning_at(process, i); i++)
        free(((char **)process->warnings.data)[i]);
    bks_writer_deinit(&process->warnings);
    process->is_starved = false;
}

static bks_status refresh(void *context, bks_error *error) {
    bks_process *process = context;
    forget(process);
    if (WaitForSingleObject(process->handle, 0) == WAIT_OBJECT_0)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "process %lu has exited", process->id);
    BKS_TRY(bks_process_scan_images(process, error));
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
    static const bks_accessors accessors = {.size = sizeof accessors,
                                            .kind = "process",
                                            .arch = BKS_ARCH_X86_64,
                                            .windows = true,
                                            .read = read_memory,
                                            .find_module = find_module,
                                            .module_at = module_at,
                                            .thread_at = thread_at,
                                            .warning_at = warning_at,
                                            .refresh = refresh,
                                            .destroy = destroy};
    bks_open_options ours;
    BKS_TRY(bks_open_options_import(&ours, options, error));
    if (!target)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the target must not be NULL");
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
