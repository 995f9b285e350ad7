/* Reading the streams of an MSF file. */
#include "image/pdb/msf.h"

#include <stdlib.h>

#include "image/pdb/msf_layout.h"

typedef struct bks_msf_stream {
    bks_span blocks; /* their numbers */
    bks_span bytes;  /* `data` is NULL until the stream is read */
    uint8_t *copy;
} stream;

static uint64_t blocks_for(uint64_t size, uint64_t block_size) {
    return (size + block_size - 1) / block_size;
}

/* Most streams lie in one piece, and are used where they are. */
static bks_status gather(const bks_msf *msf, stream *s, bks_error *error) {
    bks_reader list = bks_reader_over(s->blocks);
    const uint8_t *first = NULL;
    for (size_t done = 0; done < s->bytes.size; done += msf->block_size) {
        uint64_t offset = (uint64_t)bks_read_u32(&list) * msf->block_size;
        bks_span block;
        if (list.failed || !bks_span_slice(msf->file, offset,
                                           bks_min(s->bytes.size - done, msf->block_size), &block))
            return bks_fail_at(error, BKS_ERROR_TRUNCATED, offset, "the PDB lacks a block");
        first = done ? first : block.data;
        if (!s->copy && bks_address(block.data) != bks_address(first) + done) {
            if (!(s->copy = malloc(s->bytes.size)))
                return bks_fail_no_memory(error);
            memcpy(s->copy, first, done);
        }
        if (s->copy)
            memcpy(s->copy + done, block.data, block.size);
    }
    s->bytes.data = s->copy ? s->copy : first;
    return BKS_OK;
}

static bks_status list_streams(bks_msf *msf, bks_span directory, bks_error *error) {
    bks_reader reader = bks_reader_over(directory);
    uint32_t count = bks_read_u32(&reader);
    bks_reader sizes = bks_reader_over(bks_read_span(&reader, count * UINT64_C(4)));
    if (reader.failed)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's directory is cut short");
    if (!(msf->streams = calloc(count + (size_t)1, sizeof *msf->streams)))
        return bks_fail_no_memory(error);
    msf->stream_count = count;
    uint64_t total = 0;
    for (stream *s = msf->streams; s < msf->streams + count; s++) {
        uint32_t size = bks_read_u32(&sizes);
        s->bytes.size = size == UINT32_MAX ? 0 : size; /* a deleted stream */
        s->blocks = bks_read_span(&reader, 4 * blocks_for(s->bytes.size, msf->block_size));
        total += s->bytes.size;
    }
    /* Streams that share blocks could otherwise cost far more memory than the file. */
    if (reader.failed || total > msf->file.size)
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's streams are larger than the file");
    return BKS_OK;
}

bks_status bks_msf_init(bks_msf *msf, bks_span file, bks_error *error) {
    enum { SMALLEST_BLOCK = 512, LARGEST_BLOCK = 65536 };
    *msf = (bks_msf){.file = file};
    bks_msf_superblock head;
    if (!bks_span_copy(file, 0, &head, sizeof head) ||
        memcmp(head.magic, bks_msf_magic, sizeof bks_msf_magic) != 0)
        return bks_fail(error, BKS_ERROR_MALFORMED, "not a PDB (no MSF 7.00 signature)");
    uint32_t size = msf->block_size = head.block_size;
    if (size < SMALLEST_BLOCK || size > LARGEST_BLOCK || (size & (size - 1)))
        return bks_fail(error, BKS_ERROR_MALFORMED, "the PDB's block size is %" PRIu32, size);
    if ((uint64_t)head.block_count * size > file.size || head.directory_size > file.size)
        return bks_fail(error, BKS_ERROR_TRUNCATED,
                        "the PDB has %zu bytes, and its header says %" PRIu64, file.size,
                        (uint64_t)head.block_count * size);

    stream map = {.blocks = {file.data + sizeof head, file.size - sizeof head},
                  .bytes.size = 4 * blocks_for(head.directory_size, size)};
    bks_status status = gather(msf, &map, error);
    stream directory = {.blocks = map.bytes, .bytes.size = head.directory_size};
    if (status == BKS_OK)
        status = gather(msf, &directory, error);
    free(map.copy);
    msf->directory_copy = directory.copy;
    return status == BKS_OK ? list_streams(msf, directory.bytes, error) : status;
}

void bks_msf_deinit(bks_msf *msf) {
    for (uint32_t i = 0; i < msf->stream_count; i++)
        free(msf->streams[i].copy);
    free(msf->streams);
    free(msf->directory_copy);
    *msf = (bks_msf){0};
}

bks_status bks_msf_read(bks_msf *msf, uint32_t index, bks_span *bytes, bks_error *error) {
    *bytes = (bks_span){NULL, 0};
    if (index >= msf->stream_count)
        return BKS_OK;
    if (!msf->streams[index].bytes.data)
        BKS_TRY(gather(msf, &msf->streams[index], error));
    *bytes = msf->streams[index].bytes;
    return BKS_OK;
}
