/* Writing streams as an MSF file. */
#include "image/pdb/msf.h"

#include <stdlib.h>

#include "image/pdb/msf_layout.h"

enum { BLOCK = 4096, FREE_MAP = 1 };

/* The second and third of every BLOCK blocks belong to the two maps of free blocks. */
static void skip_free_maps(bks_writer *out) {
    enum { SIZE = 2 * BLOCK };
    uint8_t *maps = out->size / BLOCK % BLOCK == FREE_MAP ? bks_write_zeros(out, SIZE) : NULL;
    if (maps)
        memset(maps, 0xff, SIZE);
}

static void write_blocks(bks_writer *out, const bks_writer *bytes, bks_writer *numbers) {
    out->failed |= bytes->failed;
    for (size_t done = 0; done < bytes->size; done += BLOCK) {
        bks_write_u32(numbers, (uint32_t)(out->size / BLOCK));
        bks_write_bytes(out, bytes->data + done, bks_min(bytes->size - done, BLOCK));
        bks_writer_align(out, BLOCK);
        skip_free_maps(out);
    }
}

/* A set bit means a free block. The map runs on from one of its blocks to the next. */
static void mark_used(bks_writer *out) {
    for (size_t block = 0; block < out->size / BLOCK; block++) {
        size_t byte = block / 8;
        size_t home = byte / BLOCK * BLOCK + FREE_MAP;
        out->data[home * BLOCK + byte % BLOCK] &= (uint8_t)~(1U << block % 8);
    }
}

bks_status bks_msf_write(const bks_writer *streams, size_t count, bks_writer *out,
                         bks_error *error) {
    bks_writer directory = {0};
    uint64_t estimate = (uint64_t)(count + 8) * BLOCK;
    bks_write_u32(&directory, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        bks_write_u32(&directory, (uint32_t)streams[i].size);
        estimate += streams[i].size + streams[i].size / 256;
    }
    if (estimate > INT32_MAX) {
        bks_writer_deinit(&directory);
        return bks_fail(error, BKS_ERROR_LIMIT, "the PDB would be over 2 GiB");
    }
    uint8_t *room = malloc(estimate); /* one allocation instead of many */
    *out = (bks_writer){room, 0, room ? estimate : 0, !room};
    (void)bks_write_zeros(out, BLOCK);
    skip_free_maps(out);
    for (size_t i = 0; i < count; i++)
        write_blocks(out, &streams[i], &directory);

    bks_writer map = {0};
    bks_writer root = {0};
    write_blocks(out, &directory, &map);
    write_blocks(out, &map, &root);
    bks_msf_superblock head = {
        {0}, BLOCK, FREE_MAP, (uint32_t)(out->size / BLOCK), (uint32_t)directory.size, 0};
    memcpy(head.magic, bks_msf_magic, sizeof bks_msf_magic);
    bks_writer_patch(out, 0, &head, sizeof head);
    bks_writer_patch(out, sizeof head, root.data, root.size);
    out->failed |= root.failed;
    bks_writer_deinit(&directory);
    bks_writer_deinit(&map);
    bks_writer_deinit(&root);
    if (out->failed)
        return bks_fail_no_memory(error);
    mark_used(out);
    return BKS_OK;
}
