#include "dump/dump.h"

#include "image/elf/elf.h"

enum { MAX_NOTES_SIZE = 64 << 20 };

static bks_status open_format(dump *from, bks_error *error) {
    uint8_t magic[8] = {0};
    (void)file_read(&from->file, 0, magic, sizeof magic);
    if (bks_is_elf((bks_span){magic, sizeof magic}))
        return vmcore_open(from, error);
    if (!memcmp(magic, "KDUMP   ", sizeof magic))
        return kdump_open(from, error);
    if (from->file.is_flattened)
        return bks_fail(error, BKS_ERROR_TRUNCATED,
                        "the flattened dump has no header; was the file cut short?");
    return raw_open(from, error);
}

bks_status dump_open(const char *path, dump **opened, bks_error *error) {
    dump *from = calloc(1, sizeof *from);
    *opened = from;
    if (!from)
        return bks_fail_no_memory(error);
    BKS_TRY(file_open(&from->file, path, error));
    BKS_TRY(open_format(from, error));
    from->is_cut = from->file.is_cut;
    return BKS_OK;
}

void dump_close(dump *from) {
    if (!from)
        return;
    if (from->state)
        from->format->close(from->state);
    file_close(&from->file);
    bks_writer_deinit(&from->notes);
    free(from);
}

bks_status dump_read(dump *from, uint64_t address, void *buffer, size_t length) {
    for (size_t done = 0, part; done < length; done += part) {
        part = length - done;
        BKS_TRY(from->format->read(from, address + done, (uint8_t *)buffer + done, &part));
    }
    return BKS_OK;
}

bks_status dump_add_notes(dump *to, uint64_t offset, uint64_t size, bks_error *error) {
    if (size > MAX_NOTES_SIZE - to->notes.size)
        return bks_fail(error, BKS_ERROR_LIMIT, "the dump has over %d MiB of notes",
                        MAX_NOTES_SIZE >> 20);
    if (!bks_fits(to->notes.size, size, to->file.stored_size)) {
        to->file.is_cut = true;
        return BKS_OK;
    }
    void *notes = bks_write_zeros(&to->notes, size);
    if (!notes)
        return bks_fail_no_memory(error);
    if (file_read(&to->file, offset, notes, size) != BKS_OK) {
        to->notes.size -= size;
        to->file.is_cut = true;
    }
    return BKS_OK;
}
