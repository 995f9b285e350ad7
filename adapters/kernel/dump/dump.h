/* A dump's physical memory and ELF notes, whatever its format. */
#ifndef BKS_KERNEL_DUMP_DUMP_H
#define BKS_KERNEL_DUMP_DUMP_H

#include "dump/file.h"

typedef struct dump_segment {
    uint64_t address, size, offset;
} dump_segment;

typedef struct kdump kdump;

typedef struct dump {
    dump_file file;
    /* A raw image says nothing of where RAM lay, so its addresses are offsets in the file. */
    bool is_raw;
    ARRAY(dump_segment) segments; /* sorted; none in a compressed dump */
    kdump *compressed;
    uint8_t *notes;
    size_t notes_size;
} dump;

typedef struct dump_note {
    const char *owner;
    uint32_t type;
    const uint8_t *data;
    size_t size;
} dump_note;

/* Whatever is of no other format counts as a raw image. Close it even if this fails. */
bks_status dump_open(dump *from, const char *path, bks_error *error);
void dump_close(dump *from);

/* Gives BKS_OK or BKS_ERROR_NOT_IN_DUMP. */
bks_status dump_read(dump *from, uint64_t address, void *buffer, size_t length);

/* Moves `address` up to the first that the dump may hold. Returns false if there is none. */
bool dump_seek(const dump *from, uint64_t *address);

/* Reads the note at `*position`, which starts as 0. Returns false past the last. */
bool dump_next_note(const dump *from, size_t *position, dump_note *note);

/* For the formats. */
bks_status dump_add_notes(dump *to, uint64_t offset, uint64_t size, bks_error *error);
bks_status vmcore_open(dump *to, bks_error *error);
bks_status kdump_open(dump *to, bks_error *error);
void kdump_close(kdump *pages);
bks_status kdump_read(dump *from, uint64_t address, uint8_t *buffer, size_t *length);
bool kdump_seek(const dump *from, uint64_t *address);

#endif
