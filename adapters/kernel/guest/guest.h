/* A live QEMU guest as a dump.
 *
 * We are connected only for a visit, since QEMU serves one client at a time. A visit holds back the
 * signals that would end this process, and ends by leaving the guest as it was. Each page that is
 * read is kept, so what was read in a pause stays as it was then. A page that is first wanted later
 * comes from the guest as it is by then.
 *
 *   qmp:   connect ─ read while it runs ─ stop ─ read ─ cont ─ close
 *   gdb:   connect, which stops it ───────────── read ─ detach ─ close */
#ifndef BKS_KERNEL_GUEST_GUEST_H
#define BKS_KERNEL_GUEST_GUEST_H

#include "dump/dump.h"

typedef struct guest guest;

/* Takes what bks_is_guest_name() accepts, and begins a visit. Close the dump even if this fails,
 * which ends the visit too. */
bks_status guest_open(const char *name, dump **opened, bks_error *error);

/* NULL for any other dump. */
guest *guest_of(const dump *from);

/* A visit ends with the first failure of anything within it, which guest_leave() then gives. Reads
 * give BKS_ERROR_NOT_IN_DUMP meanwhile. Call guest_leave() even if guest_enter() fails. */
bks_status guest_enter(guest *self);
bks_status guest_leave(guest *self, bks_error *error);

/* Whether it can be read before it is paused. */
bool guest_runs_on(const guest *self);
void guest_drop_pages(guest *self);
/* Pauses it, and reads anew, in bulk, the pages that have been used. */
bks_status guest_pause(guest *self);
/* Fails if another of QEMU's clients has resumed it since, which spoils what was read. */
bks_status guest_confirm_pause(guest *self);

/* The text of `info registers -a`, which lasts until the next call. */
bks_status guest_read_registers(guest *self, const char **text);

/* Says what is in doubt now. `warnings` also hears of reads that fail between visits. */
void guest_report_to(guest *self, bks_warnings *warnings);

#endif
