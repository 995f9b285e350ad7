#include "roots/file.h"

#include <stdlib.h>

#include "image/elf/elf.h"
#include "image/macho/macho.h"
#include "image/pe/pe.h"
#include "os/file.h"
#include "os/self.h"
#include "roots/stack_map.h"

void bks_file_map_deinit(bks_file_map *found) {
    free(found->section);
    free(found->names);
    bks_map_deinit(&found->symbols, NULL);
}

bks_status bks_file_map_missing(bks_error *error) {
    return bks_fail(error, BKS_ERROR_NOT_FOUND,
                    "there is no stack map section; a linker drops it with unused sections");
}

bks_status bks_file_map_parse(bks_file_map *found, bool bytes_are_whole, bks_error *error) {
    if (!bytes_are_whole)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file lacks its stack map section's bytes");
    return bks_map_section_parse(found->bytes, found->arch, true, &found->section, error);
}

/* A version of any number, and then the reserved zeros as far as the file goes. */
static bool looks_raw(bks_span file) {
    return file.size && memcmp(file.data + 1, "\0\0\0", bks_min(file.size - 1, 3)) == 0;
}

bks_status bks_file_map_read(bks_span file, bks_file_map *found, bks_error *error) {
    if (bks_is_elf(file))
        return bks_file_map_read_elf(file, found, error);
    if (bks_is_macho(file))
        return bks_file_map_read_macho(file, found, error);
    if (bks_is_pe(file) || bks_is_coff(file))
        return bks_file_map_read_coff(file, found, error);
    if (!looks_raw(file))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "not an ELF, x86-64 COFF or Mach-O file, nor a raw stack map section");
    found->bytes = file;
    return bks_file_map_parse(found, true, error);
}

void bks_file_map_place(bks_file_map *found, const bks_module *module) {
    uint64_t bias = module->base - found->image_base;
    found->address += bias;
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        bks_mapped_function_move(function, function->view.address + bias);
    }
}

static bks_status index_file(bks_file_map *found, bks_stack_map **map, bks_error *error) {
    bks_stack_map *made = bks_stack_map_create(found->arch);
    if (!made)
        return bks_fail_no_memory(error);
    return bks_stack_map_finish(made, bks_stack_map_adopt(made, &found->section, error), map);
}

bks_status bks_stack_map_open_file(const char *path, bks_arch raw_arch, bks_stack_map **map,
                                   bks_error *error) {
    bks_file_map found = {.arch = raw_arch ? raw_arch : BKS_HOST_ARCH};
    if (!bks_cpu_for(found.arch, false))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%d is not a bks_arch", (int)raw_arch);
    bks_span file;
    BKS_TRY(bks_os_map_file(path, &file, error));
    bks_status status = bks_file_map_read(file, &found, error);
    if (status == BKS_OK)
        status = index_file(&found, map, error);
    if (status != BKS_OK)
        bks_error_prefix(error, "%s", path);
    bks_file_map_deinit(&found);
    bks_os_unmap_file(file);
    return status;
}
