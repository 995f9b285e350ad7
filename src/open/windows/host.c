/* Windows opens plain cores and minidumps alone. */
#include "open/host.h"

#include "os/file.h"

bks_status bks_input_open(bks_input *input, const char *path, bks_error *error) {
    *input = (bks_input){.path = path, .unknown = "on Windows it must be unpacked first"};
    bks_span file;
    BKS_TRY(bks_os_map_file(path, &file, error));
    input->size = file.size;
    input->kind = bks_dump_kind_of(file);
    bks_os_unmap_file(file);
    return BKS_OK;
}

void bks_input_close(bks_input *input) { (void)input; }

bks_status bks_find_kernel_opener(bks_kernel_opener **opener, bks_error *error) {
    *opener = NULL;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED, "kernel dumps are read on Linux alone");
}
