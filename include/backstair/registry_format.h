/* The registry of JIT regions as it lies in memory, and so in cores and minidumps.
 *
 *   ELF note or PE section -> anchor -> registry -> registry ...   one for each copy of the library
 *                                          |
 *                                         node -> node -> region: header, item, item ...
 *
 * Fields are little-endian, and pointers are 64-bit target addresses. A reader refuses a major
 * version that it does not know, and skips item kinds and flags that it does not know. Every change
 * is one aligned 8-byte store, so the structure is whole at each instruction of its writer.
 * Only tools that parse the registry themselves need this header. */
#ifndef BACKSTAIR_REGISTRY_FORMAT_H
#define BACKSTAIR_REGISTRY_FORMAT_H

#include <stdint.h>

#define BKS_REGISTRY_MAJOR 1
#define BKS_REGISTRY_MINOR 1
#define BKS_REGISTRY_ANCHOR_MAGIC UINT64_C(0x524f48434e414b42) /* "BKANCHOR" */
#define BKS_REGISTRY_MAGIC UINT64_C(0x5254534947455242)        /* "BREGISTR" */

/* ELF: an allocated note. Its descriptor is a signed 64-bit distance from itself to the anchor. */
#define BKS_REGISTRY_NOTE_NAME "backstair"
#define BKS_REGISTRY_NOTE_TYPE 1
/* PE: a section that begins with the anchor. */
#define BKS_REGISTRY_PE_SECTION ".bksreg"

typedef struct bks_registry_anchor {
    uint64_t magic;
    uint32_t major, minor;
    uint64_t first; /* bks_registry_header, or 0 */
} bks_registry_anchor;

typedef struct bks_registry_header {
    uint64_t magic;
    uint32_t major, minor;
    uint64_t next;        /* another copy's bks_registry_header, or 0 */
    uint64_t root;        /* a link */
    uint64_t commits;     /* rises after a region is added */
    uint64_t retirements; /* rises after a region is removed, before its addresses are reused */
    uint64_t epoch;       /* a reader inside the process counts itself in readers[epoch & 1] */
    /* Keeps `readers` off the cache lines that every walk reads. The first word rises after a
     * region is added over the code of a loaded image. The second is private to the library. */
    uint64_t reserved[9];
    uint64_t readers[2];
} bks_registry_header;

/* A link is 0, the address of a node, or the address of a region plus BKS_REGISTRY_LEAF. */
#define BKS_REGISTRY_LEAF 1U
#define BKS_REGISTRY_FANOUT 16U

/* A radix tree on the regions' start addresses. Every start below a node equals `prefix` above bit
 * shift + 3, and bits shift to shift + 3 choose the child. `shift` is a multiple of 4 that falls
 * on the way down. Regions never overlap. */
typedef struct bks_registry_node {
    uint64_t prefix;
    uint64_t shift;
    uint64_t children[BKS_REGISTRY_FANOUT];
} bks_registry_node;

#define BKS_REGISTRY_FRAME_POINTERS 1U /* the code keeps a frame-pointer chain */
#define BKS_REGISTRY_WIN64 2U          /* code without a PDATA entry is a leaf */
#define BKS_REGISTRY_THUNKS 4U         /* its functions only pass calls on */

/* Immutable. Items follow it, each padded to a multiple of 8 bytes. */
typedef struct bks_registry_region {
    uint64_t start;
    uint32_t code_size;
    uint32_t record_size; /* this header and all items */
    uint64_t id;          /* never reused within one registry */
    uint32_t flags;
    uint32_t reserved;
} bks_registry_region;

typedef struct bks_registry_item {
    uint32_t kind;
    uint32_t size; /* of the payload that follows, without padding */
} bks_registry_item;

/* A "placed" payload is a 64-bit address and then a copy of the bytes, to be read as if they lay
 * at that address. */
enum {
    BKS_ITEM_NAME = 1,         /* NUL-terminated; names the one function if there is no FUNCTIONS */
    BKS_ITEM_EH_FRAME = 2,     /* placed */
    BKS_ITEM_EH_FRAME_HDR = 3, /* placed */
    BKS_ITEM_PDATA = 4,        /* placed; the address is the base of its RVAs */
    BKS_ITEM_XDATA = 5,        /* placed */
    BKS_ITEM_STACK_MAP = 6,    /* placed */
    BKS_ITEM_OBJECT = 7,       /* an ELF or COFF object; see bks_description.object */
    BKS_ITEM_STRINGS = 8,      /* NUL-terminated strings, which the next three give as offsets */
    BKS_ITEM_FUNCTIONS = 9,    /* bks_registry_function[], sorted and disjoint */
    BKS_ITEM_LINES = 10,       /* bks_registry_line[], sorted */
    BKS_ITEM_INLINES = 11,     /* bks_registry_inline[] */
    BKS_ITEM_DATA = 12,        /* bks_registry_data */
    BKS_ITEM_CHAIN_FRAME = 13, /* an .eh_frame for the frame-pointer chain, for other unwinders */
    BKS_ITEM_CHAIN_INDEX = 14  /* placed: an .eh_frame_hdr for those of its FDEs that are exact */
};

typedef struct bks_registry_function {
    uint32_t offset, size;
    uint32_t name;
} bks_registry_function;

/* Holds from `offset` up to the next entry. Line 0 means that there is no source line. */
typedef struct bks_registry_line {
    uint32_t offset;
    uint32_t file, line;
    uint32_t inlined; /* 1 + the index of the innermost inlined call, or 0 */
} bks_registry_line;

typedef struct bks_registry_inline {
    uint32_t name;
    uint32_t call_file, call_line;
    uint32_t parent; /* 1 + the index of an earlier entry that holds the call, or 0 */
} bks_registry_inline;

typedef struct bks_registry_data {
    uint64_t rodata, rodata_size;
    uint64_t data, data_size;
} bks_registry_data;

#endif
