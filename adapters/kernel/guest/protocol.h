/* A guest from the inside, and the two ways to speak to QEMU. Failures go to `failure`. */
#ifndef BKS_KERNEL_GUEST_PROTOCOL_H
#define BKS_KERNEL_GUEST_PROTOCOL_H

#include "base/map.h"
#include "guest/guest.h"
#include "guest/link.h"

/* Physical memory to be read. It lies within one page of RAM, and has whole words. */
typedef struct piece {
    uint64_t address;
    size_t size;
    uint8_t *bytes;
} piece;

enum { MAX_PIECES = 1024 };

typedef struct guest_protocol {
    bool connecting_pauses;
    /* Connects, and checks that the peer is QEMU. */
    bks_status (*greet)(guest *self);
    bks_status (*pause)(guest *self); /* optional */
    /* Asks anything, so as to hear whether the guest has run since it was paused. */
    bks_status (*confirm_pause)(guest *self);
    /* Puts the output of a command of the human monitor into `text`, with a NUL. */
    bks_status (*monitor)(guest *self, const char *command, bks_writer *text);
    bks_status (*read)(guest *self, const piece *pieces, size_t count);
    /* Undoes whatever the others did, however they ended. No signal cuts it short. */
    bks_status (*release)(guest *self);
} guest_protocol;

extern const guest_protocol qmp_protocol, gdb_protocol;

typedef struct ram_range {
    uint64_t start, end;
    uint64_t host; /* where QEMU's process has it */
} ram_range;

typedef struct qmp_state {
    uint64_t last_id;
    bool has_stopped;
    bool expects_pause;
    bool saving_fails; /* so the monitor has to print each word */
    int file;          /* in `folder`, unless that is empty */
    char folder[32];
} qmp_state;

typedef struct gdb_state {
    size_t unanswered;
    bool is_qemu, has_set_mode;
    bool was_running, was_paused, has_asked_status; /* the first two may both be false */
    bool expects_pause, has_lost_request;
} gdb_state;

typedef struct note_search {
    uint64_t round;
    bks_writer left;  /* ram_range */
    bks_writer found; /* pages that begin like VMCOREINFO, and have yet to be given out */
} note_search;

struct guest {
    const guest_protocol *protocol;
    char *place;
    peer_link link;
    bks_error failure;
    bks_warnings *warnings; /* or NULL */
    const char *doubt;      /* or NULL */

    bool is_visiting;
    sigset_t old_signals;
    int old_cancel_state;
    qmp_state qmp;
    gdb_state gdb;

    bks_writer ram; /* ram_range, by address */
    pid_t process;  /* QEMU's if its memory can be read, and otherwise 0 */
    note_search search;

    bks_map pages;
    bool are_pages_of_this_pause;
    uint64_t next_in_run; /* the page after those that were read last */
    size_t run_length;
    bool reads_in_blocks; /* since many pages cost little more than one */
    bks_writer registers;
};

/* For a protocol that hears of the guest running while it should be paused. */
bks_status guest_fail_as_resumed(guest *self);

/* Fills in `ram` and `process`. */
bks_status ram_survey(guest *self);
const ram_range *ram_at(const guest *self, uint64_t address);
/* At most MAX_PIECES. It needs a visit, unless there is a `process`. */
bks_status ram_read(guest *self, const piece *pieces, size_t count);

/* The next page that begins like VMCOREINFO, the likeliest first. False if none is left. It is for
 * the first visit, and goes by the registers if they have been read. */
bool search_next_note(guest *self, uint64_t *address);

/* ram_read() at any time: between visits, it makes one if it must. */
bks_status guest_fetch(guest *self, const piece *pieces, size_t count);

bks_status pages_read(guest *self, uint64_t address, uint8_t *buffer, size_t *length);
bks_status pages_renew(guest *self);

/* For qmp.c, whose peer has not greeted it. If that is the gdb stub, named by mistake, to connect
 * has paused the guest: this undoes that, and fails. Otherwise it leaves `failure` as it is. */
bks_status gdb_leave_if_stub(guest *self);

/* For qmp.c: a file for pmemsave, and the monitor's xp. */
bks_status qmp_save(guest *self, uint64_t address, uint64_t size, const char *path);
bks_status qmp_read(guest *self, const piece *pieces, size_t count);
void qmp_remove_file(qmp_state *state);

#endif
