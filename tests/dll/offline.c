#include "dll/offline.h"

#include <errno.h>

#include "jit/describe.h"

static bks_block block_at(const offline *self, uint32_t rva, size_t size) {
    return (bks_block){bks_pointer(UINT64_C(0x180000000) + rva), self->memory.data + rva, size};
}

void offline_reserve(offline *self, const bks_layout *layout) {
    bks_dll_layout places = bks_dll_lay_out(layout);
    *self = (offline){.request = {.layout = places,
                                  .region = &self->region,
                                  .name = "jit.dll",
                                  .pdb_path = "jit.pdb",
                                  .guid = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
                                  .options = &self->options}};
    (void)bks_write_zeros(&self->memory, places.tables);
    self->region = (bks_region){block_at(self, places.alignment, layout->code_size),
                                block_at(self, places.rodata, layout->rodata_size),
                                block_at(self, places.data, layout->data_size), 1};
}

void offline_link(offline *self, const char *path, bks_link *link) {
    bks_error error;
    plan_object(path, link);
    offline_reserve(self, &link->layout);
    must(bks_link_write(link, &self->region, &error), &error);
}

void offline_describe(offline *self, const bks_description *description) {
    bks_writer *record = &self->record;
    bks_error error;
    record->size = 0;
    (void)bks_write_zeros(record, sizeof(bks_registry_region));
    must(bks_describe_names(&self->region, description, record, &error), &error);
    bks_write_placed_item(record, BKS_ITEM_PDATA, &description->pdata);
    bks_write_placed_item(record, BKS_ITEM_XDATA, &description->xdata);
    bks_write_item(record, BKS_ITEM_OBJECT,
                   (bks_span){description->object.data, description->object.size});
    const bks_registry_region header = {.start = bks_address(self->region.code.address),
                                        .code_size = (uint32_t)self->region.code.size,
                                        .record_size = (uint32_t)record->size};
    bks_writer_patch(record, 0, &header, sizeof header);
    self->request.record = (const bks_registry_region *)record->data;
}

void offline_deinit(offline *self) {
    bks_writer_deinit(&self->memory);
    bks_writer_deinit(&self->record);
}

static void save(const char *folder, const char *name, const bks_writer *bytes) {
    char path[4096];
    bks_error error;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "wb");
    bool is_whole = file && fwrite(bytes->data, 1, bytes->size, file) == bytes->size;
    if (!file || fclose(file) || !is_whole)
        must(bks_fail_errno(&error, errno, "%s", path), &error);
}

void offline_write(const offline *self, const char *folder) {
    bks_dll_files files = {0};
    bks_error error;
    must(bks_dll_build(&self->request, &files, &error), &error);
    save(folder, "jit.dll", &files.dll);
    save(folder, "jit.pdb", &files.pdb);
    bks_dll_files_deinit(&files);
}
