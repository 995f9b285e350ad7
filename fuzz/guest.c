/* All that a peer says: a byte that chooses QMP or gdb, and then a part for each connection.
 *
 * Covers: adapters/kernel/guest/?*.c */
#include "guest/guest.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/fuzz.h"

static bks_span script;
static int far_end = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name for it */
bks_status __wrap_socket_connect(const char *place, bool may_be_host, int *connected,
                                 bks_error *error);

/* The peer has said it all beforehand, so nothing waits. */
bks_status __wrap_socket_connect(const char *place, bool may_be_host, int *connected,
                                 bks_error *error) {
    enum { FITS_IN_A_SOCKET = 1 << 16 };
    (void)place, (void)may_be_host;
    bks_span part = fuzz_next_part(&script);
    int ends[2];
    if (!part.size)
        return bks_fail(error, BKS_ERROR_NOT_FOUND, "cannot connect");
    FUZZ_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    FUZZ_CHECK(write(ends[1], part.data, bks_min(part.size, FITS_IN_A_SOCKET)) > 0);
    shutdown(ends[1], SHUT_WR);
    if (far_end >= 0)
        close(far_end);
    far_end = ends[1];
    *connected = ends[0];
    return BKS_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void read_some(dump *from) {
    uint8_t bytes[16];
    bks_status status = dump_read(from, PAGE + 8, bytes, sizeof bytes);
    FUZZ_CHECK(status == BKS_OK || status == BKS_ERROR_NOT_IN_DUMP);
}

static void visit(dump *from) {
    guest *self = guest_of(from);
    const char *registers;
    uint64_t address = 0;
    if (guest_read_registers(self, &registers) == BKS_OK && from->format->seek(from, &address))
        FUZZ_CHECK(address % PAGE == 0);
    read_some(from);
    if (guest_pause(self) == BKS_OK && guest_read_registers(self, &registers) == BKS_OK)
        FUZZ_CHECK(strlen(registers) < SIZE_MAX);
    (void)guest_confirm_pause(self);
    bks_error error = {0};
    bks_status status = guest_leave(self, &error);
    FUZZ_CHECK(status == error.status && (status == BKS_OK) == !*error.message);
    guest_drop_pages(self);
    read_some(from);
}

void fuzz_one(bks_span input) {
    if (!input.size)
        return;
    script = (bks_span){input.data + 1, input.size - 1};
    dump *from;
    bks_error error = {0};
    if (guest_open(*input.data % 2 ? "qmp:peer" : "gdb:peer", &from, &error) == BKS_OK)
        visit(from);
    else
        FUZZ_CHECK(*error.message);
    dump_close(from);
    sigset_t blocked;
    FUZZ_CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGINT));
}
