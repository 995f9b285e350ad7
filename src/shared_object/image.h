/* Writes a region as an ELF shared object. It is linked for the very addresses that the region has,
 * so it needs no relocations, and the record's tables and the object's DWARF hold as they are.
 *
 *     | headers, build ID | code | read-only data, tables, symbols | dynamic section |
 *           read            run                read                       write
 *
 * The region's writable data stays outside it, since threads may be using that. */
#ifndef BKS_SHARED_OBJECT_IMAGE_H
#define BKS_SHARED_OBJECT_IMAGE_H

#include <backstair/jit.h>
#include <backstair/registry_format.h>

#include "base/error.h"
#include "base/writer.h"

enum { BKS_BUILD_ID_SIZE = 20 };

typedef struct bks_shared_object {
    /* The caller sets these. The code and the read-only data each start a page, and the headers
     * take the page before the code. */
    const bks_registry_region *record;
    bks_block rodata;
    size_t page_size;
    uint8_t build_id[BKS_BUILD_ID_SIZE];

    bks_writer file; /* the caller frees it, after a failure too */
    size_t code_offset, rodata_offset;
    uint64_t end; /* of the last page that is loaded */
} bks_shared_object;

bks_status bks_shared_object_write(bks_shared_object *image, bks_error *error);

#endif
