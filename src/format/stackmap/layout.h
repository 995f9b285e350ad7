/* Version 3 of LLVM's stack map format. A table is a header, its functions, its pooled constants
 * and its records. A record is a head, locations, padding to 8 bytes, a live-out head, live-outs
 * and padding to 8 bytes. */
#ifndef BKS_FORMAT_STACKMAP_LAYOUT_H
#define BKS_FORMAT_STACKMAP_LAYOUT_H

#include <stdint.h>

enum { BKS_STACK_MAP_VERSION = 3, BKS_STACK_MAP_ALIGNMENT = 8, BKS_RAW_POOLED_CONSTANT = 5 };

/* A statepoint's first locations are constants. Its deopt values, its base/derived pairs and the
 * addresses of its stack objects follow. */
enum {
    BKS_STATEPOINT_CONVENTION,
    BKS_STATEPOINT_FLAGS,
    BKS_STATEPOINT_DEOPT_COUNT,
    BKS_STATEPOINT_FIRST_DEOPT
};

typedef struct bks_raw_table {
    uint8_t version, reserved[3];
    uint32_t function_count, constant_count, record_count;
} bks_raw_table;

typedef struct bks_raw_function {
    uint64_t address, stack_size, record_count;
} bks_raw_function;

typedef struct bks_raw_record {
    uint64_t id;
    uint32_t offset;
    uint16_t flags, location_count;
} bks_raw_record;

typedef struct bks_raw_location {
    uint8_t kind, reserved;
    uint16_t size, number, padding;
    int32_t offset; /* or a small constant, or an index in the pool */
} bks_raw_location;

typedef struct bks_raw_live_outs {
    uint16_t padding, count;
} bks_raw_live_outs;

typedef struct bks_raw_live_out {
    uint16_t number;
    uint8_t reserved, size;
} bks_raw_live_out;

#endif
