/* RAM through QMP itself, where QEMU's process cannot be read. If QEMU can write to a file of ours,
 * pmemsave is quick enough. Failing that, the monitor prints each word. */
#include <fcntl.h>
#include <unistd.h>

#include "guest/protocol.h"

/* QEMU reads a request one byte at a time, which costs about as much as copying this many more. */
enum { WIDEST_GAP = 1 << 20, LARGEST_SAVE = 8 << 20 };

typedef struct file_path {
    char text[sizeof((qmp_state){0}.folder) + sizeof "/ram"];
} file_path;

static file_path path_in(const qmp_state *state) {
    file_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/ram", state->folder);
    return path;
}

/* In RAM, and in a new folder, so that a QEMU elsewhere fails rather than writes. */
static bool make_file(qmp_state *state) {
    if (*state->folder)
        return true;
    (void)snprintf(state->folder, sizeof state->folder, "/dev/shm/backstair-XXXXXX");
    if (!mkdtemp(state->folder)) {
        *state->folder = 0;
        return false;
    }
    state->file = open(path_in(state).text, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return state->file >= 0;
}

void qmp_remove_file(qmp_state *state) {
    if (!*state->folder)
        return;
    if (state->file >= 0)
        close(state->file);
    /* A request that we gave up on may make the file again, once, between these two calls. */
    for (int attempt = 0; attempt < 2; attempt++) {
        unlink(path_in(state).text);
        if (rmdir(state->folder) == 0)
            break;
    }
    *state->folder = 0;
}

static size_t count_neighbours(const guest *self, const piece *pieces, size_t count) {
    const ram_range *range = ram_at(self, pieces->address);
    size_t near = 1;
    while (near < count && pieces[near].address - pieces[near - 1].address <= WIDEST_GAP &&
           pieces[near].address < bks_min(range->end, pieces->address + LARGEST_SAVE))
        near++;
    return near;
}

/* Gives BKS_ERROR_UNAVAILABLE if QEMU and we cannot share a file. */
static bks_status read_by_file(guest *self, const piece *pieces, size_t count) {
    if (!make_file(&self->qmp))
        return BKS_ERROR_UNAVAILABLE;
    for (size_t near; count; pieces += near, count -= near) {
        near = count_neighbours(self, pieces, count);
        const piece *last = &pieces[near - 1];
        BKS_TRY(qmp_save(self, pieces->address, last->address + last->size - pieces->address,
                         path_in(&self->qmp).text));
        for (const piece *each = pieces; each <= last; each++)
            if (pread(self->qmp.file, each->bytes, each->size,
                      (off_t)(each->address - pieces->address)) != (ssize_t)each->size)
                return BKS_ERROR_UNAVAILABLE;
    }
    return BKS_OK;
}

/* Such as "0000000040000000: 0x00001000edfe0dd0 0x901b000040000000". */
static bks_status read_as_text(guest *self, const piece *wanted, bks_writer *text) {
    char command[64];
    (void)snprintf(command, sizeof command, "xp /%zugx 0x%" PRIx64, wanted->size / WORD,
                   wanted->address);
    BKS_TRY(self->protocol->monitor(self, command, text));
    char *rest = (char *)text->data;
    for (size_t done = 0; done < wanted->size; done += WORD) {
        rest = strstr(rest, " 0x");
        if (!rest)
            return bks_fail(&self->failure, BKS_ERROR_MALFORMED,
                            "QEMU does not print the memory at 0x%" PRIx64, wanted->address);
        uint64_t word = strtoull(rest + strlen(" 0x"), &rest, 16);
        memcpy(wanted->bytes + done, &word, WORD);
    }
    return BKS_OK;
}

bks_status qmp_read(guest *self, const piece *pieces, size_t count) {
    bks_status status =
        self->qmp.saving_fails ? BKS_ERROR_UNAVAILABLE : read_by_file(self, pieces, count);
    self->reads_in_blocks = status == BKS_OK;
    if (status != BKS_ERROR_UNAVAILABLE)
        return status;
    self->qmp.saving_fails = true;
    self->failure.status = status = BKS_OK;
    bks_writer text = {0};
    for (size_t i = 0; status == BKS_OK && i < count; i++)
        status = read_as_text(self, &pieces[i], &text);
    bks_writer_deinit(&text);
    return status;
}
