#include "locate/debug_frame.h"

#include <stdlib.h>

#include "os/inflate.h"

enum { MAX_MEBIBYTES = 256 };

/* What SHF_COMPRESSED replaced, and Go wrote up to 1.18: "ZLIB" and a big-endian size. */
#define OLD_NAME ".zdebug_frame"

typedef struct packing {
    uint32_t type, reserved;
    uint64_t size, alignment;
} packing;

bool bks_has_debug_frame(const bks_elf *elf) {
    bks_elf_section section;
    return bks_elf_find_section(elf, ".debug_frame", &section) ||
           bks_elf_find_section(elf, OLD_NAME, &section);
}

static packing read_packing(bks_reader *reader, bool is_old) {
    packing header = {0};
    if (!is_old) {
        bks_read_bytes(reader, &header, sizeof header);
        return header;
    }
    if (bks_span_equals(bks_read_span(reader, 4), (bks_span){(const uint8_t *)"ZLIB", 4}))
        header.type = BKS_ZLIB;
    for (size_t i = 0; i < sizeof header.size; i++)
        header.size = header.size << 8 | bks_read_u8(reader);
    return header;
}

static bks_status unpack(bks_span stored, bool is_old, bks_span *frames, void **copy,
                         bks_error *error) {
    bks_reader reader = bks_reader_over(stored);
    const packing header = read_packing(&reader, is_old);
    if (reader.failed || (header.type != BKS_ZLIB && header.type != BKS_ZSTD))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "it is compressed in an unknown way");
    if (header.size > (uint64_t)MAX_MEBIBYTES << 20)
        return bks_fail(error, BKS_ERROR_LIMIT, "it unpacks to over %d MiB", MAX_MEBIBYTES);
    void *plain = malloc(header.size + 1);
    if (!plain)
        return bks_fail_no_memory(error);
    bks_status status = bks_os_inflate((bks_compression)header.type, bks_reader_rest(&reader),
                                       plain, header.size, error);
    if (status != BKS_OK) {
        free(plain);
        return status;
    }
    *frames = (bks_span){plain, header.size};
    *copy = plain;
    return BKS_OK;
}

bks_status bks_read_debug_frame(const bks_elf *elf, bks_span *frames, void **copy,
                                bks_error *error) {
    bks_elf_section section;
    bks_span stored;
    *frames = (bks_span){NULL, 0};
    bool is_old = !bks_elf_find_section(elf, ".debug_frame", &section);
    if ((is_old && !bks_elf_find_section(elf, OLD_NAME, &section)) ||
        !bks_elf_section_bytes(elf, &section, &stored))
        return BKS_OK;
    if (is_old || (section.flags & BKS_SHF_COMPRESSED))
        return unpack(stored, is_old, frames, copy, error);
    *frames = stored;
    return BKS_OK;
}
