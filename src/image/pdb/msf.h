/* The container of a PDB: numbered streams, stored in blocks. */
#ifndef BKS_IMAGE_PDB_MSF_H
#define BKS_IMAGE_PDB_MSF_H

#include "base/error.h"
#include "base/writer.h"

typedef struct bks_msf {
    bks_span file;
    uint32_t block_size;
    uint32_t stream_count;
    struct bks_msf_stream *streams;
    uint8_t *directory_copy;
} bks_msf;

/* `file` must outlive `msf`. Call bks_msf_deinit() after a failure too. */
bks_status bks_msf_init(bks_msf *msf, bks_span file, bks_error *error);
void bks_msf_deinit(bks_msf *msf);

/* A stream's bytes, which last as long as `msf`. One that does not exist is empty. */
bks_status bks_msf_read(bks_msf *msf, uint32_t index, bks_span *bytes, bks_error *error);

/* Writes a whole file to the empty `out`. Fails if any of the streams has. */
bks_status bks_msf_write(const bks_writer *streams, size_t count, bks_writer *out,
                         bks_error *error);

#endif
