/* A dump file's bytes. makedumpfile's flattened form, a log of writes that can go down a pipe, is
 * read in place as the file that those writes would make. */
#ifndef BKS_KERNEL_DUMP_FILE_H
#define BKS_KERNEL_DUMP_FILE_H

#include "support.h"

typedef struct flattened_write {
    uint64_t offset, size;
    uint64_t position; /* of its bytes in the flattened file */
    uint64_t reach;    /* the highest end of this write and those at lower offsets */
} flattened_write;

typedef struct dump_file {
    int descriptor;
    uint64_t size;
    uint64_t stored_size; /* on disk, where a flattened file leaves out its holes */
    bool is_flattened;
    bool is_cut; /* known to end too early */
    ARRAY(flattened_write) writes;
} dump_file;

/* Close it even if this fails. */
bks_status file_open(dump_file *file, const char *path, bks_error *error);
void file_close(dump_file *file);

/* Gives BKS_ERROR_NOT_IN_DUMP for bytes that the file lacks. */
bks_status file_read(const dump_file *file, uint64_t offset, void *buffer, size_t length);

#endif
