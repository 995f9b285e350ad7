/* Tells the kinds of dump apart by their first bytes. */
#ifndef BKS_IMAGE_DUMP_KIND_H
#define BKS_IMAGE_DUMP_KIND_H

#include "base/reader.h"

/* The bytes that are looked at. */
enum { BKS_DUMP_HEAD_SIZE = 4096 };

typedef enum bks_dump_kind {
    BKS_DUMP_UNMARKED, /* raw RAM, a compressed file, or no dump */
    BKS_DUMP_CORE,
    BKS_DUMP_MINIDUMP,
    BKS_DUMP_KERNEL,
    BKS_DUMP_APPORT,   /* Ubuntu's text report, with a core inside */
    BKS_DUMP_OTHER_ELF /* no core, or not of a form that we read */
} bks_dump_kind;

bks_dump_kind bks_dump_kind_of(bks_span file);

#endif
