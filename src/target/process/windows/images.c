#include <backstair/registry_format.h>
#include <stdlib.h>

#include "os/file.h"
#include "os/windows/images.h"
#include "target/process/windows/process.h"

enum { HEADERS_SIZE = 4096 };

static bool is_same_image(const bks_pe *a, const bks_pe *b) {
    return a->coff.timestamp == b->coff.timestamp && a->header.image_size == b->header.image_size &&
           a->header.checksum == b->header.checksum && a->header.entry == b->header.entry &&
           !memcmp(a->header.directories, b->header.directories, sizeof a->header.directories);
}

/* A running program's file can be renamed, and another put in its place. */
static void describe(bks_process *process, const bks_pe *loaded, uint64_t base,
                     bks_process_image *image) {
    bks_pe on_disk;
    bks_error error = {.status = BKS_OK};
    bool has_file = image->path && bks_os_map_file(image->path, &image->file, &error) == BKS_OK;
    if (bks_is_host_failure(&error))
        bks_process_warn(process, "%s", error.message);
    if (has_file && bks_pe_parse(image->file, BKS_PE_FILE, &on_disk, NULL) == BKS_OK &&
        is_same_image(loaded, &on_disk)) {
        bks_pe_describe(&on_disk, base, &image->module);
        image->module.path = image->path;
        return;
    }
    if (has_file)
        bks_process_warn(process, "%s is not the file that the process loaded, and is not used",
                         image->path);
    bks_os_unmap_file(image->file);
    image->file = (bks_span){NULL, 0};
    bks_pe_describe(loaded, base, &image->module);
    /* Nothing may point into the copy of the headers. */
    image->module.build_id = NULL;
    image->module.build_id_size = 0;
    image->module.sections[BKS_SECTION_PDATA].data = NULL;
    image->module.sections[BKS_SECTION_XDATA] = (bks_section){0};
}

static void add_image(bks_process *process, HMODULE handle) {
    uint64_t base = bks_address(handle);
    uint8_t headers[HEADERS_SIZE];
    bks_pe loaded;
    if (bks_target_read(process->target, base, headers, sizeof headers) != BKS_OK ||
        bks_pe_parse((bks_span){headers, sizeof headers}, BKS_PE_LOADED, &loaded, NULL) != BKS_OK)
        return; /* it has been unloaded */
    bks_process_image *image = bks_write_zeros(&process->images, sizeof *image);
    if (!image)
        return;
    SetLastError(ERROR_SUCCESS);
    image->path = bks_windows_image_path(process->handle, handle);
    process->is_starved |= !image->path && GetLastError() == ERROR_OUTOFMEMORY;
    describe(process, &loaded, base, image);
    image->module.name = image->path;

    bks_coff_section section;
    bks_error error;
    if (bks_coff_find_section(&loaded.coff, BKS_REGISTRY_PE_SECTION, &section) &&
        bks_target_add_registry(process->target, base + section.rva, &error) != BKS_OK)
        bks_process_warn(process, "%s", error.message);
}

bks_status bks_process_scan_images(bks_process *process, bks_error *error) {
    size_t count = 0;
    HMODULE *handles = bks_windows_list_images(process->handle, &count);
    if (!handles)
        return bks_fail_win32(error, GetLastError(),
                              "cannot list the modules of process %lu, which may be starting or "
                              "ending",
                              process->id);
    for (size_t i = 0; i < count; i++)
        add_image(process, handles[i]);
    free((void *)handles);
    return process->images.failed ? bks_fail_no_memory(error) : BKS_OK;
}

void bks_process_forget_images(bks_process *process) {
    bks_process_image *image;
    for (size_t i = 0; (image = bks_process_image_at(process, i)); i++) {
        free(image->path);
        bks_os_unmap_file(image->file);
    }
    bks_writer_deinit(&process->images);
}
