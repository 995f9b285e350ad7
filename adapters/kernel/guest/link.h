/* A stream socket on which nothing waits for long. */
#ifndef BKS_KERNEL_GUEST_LINK_H
#define BKS_KERNEL_GUEST_LINK_H

#include <signal.h>
#include <sys/types.h>

#include "support.h"

enum { PATIENCE_SECONDS = 5, LARGEST_MESSAGE = 32 << 20 };

typedef struct peer_link {
    int socket;       /* or -1 */
    bks_writer input; /* from `taken` on */
    size_t taken;
    int64_t deadline;
    bool has_spoken;
    sigset_t interruptions; /* are blocked, and one that is pending cuts a wait short */
} peer_link;

/* `place` is a Unix socket's path or, if `may_be_host`, perhaps HOST:PORT. */
bks_status link_open(peer_link *self, const char *place, bool may_be_host, bks_error *error);
void link_close(peer_link *self);

/* Gives the peer PATIENCE_SECONDS from now for all that follows. */
void link_allow_time(peer_link *self);
/* One second instead, for a peer that may well not answer. */
void link_allow_moment(peer_link *self);

bks_status link_send(peer_link *self, const void *bytes, size_t size, bks_error *error);
/* Adds at least one byte to link_unread(), which may move. */
bks_status link_receive(peer_link *self, bks_error *error);

static inline bks_span link_unread(const peer_link *self) {
    return (bks_span){self->taken ? self->input.data + self->taken : self->input.data,
                      self->input.size - self->taken};
}

/* Fails if one of `interruptions` is pending. */
bks_status link_check_signals(const peer_link *self, bks_error *error);

/* The process that listens on a Unix socket, or 0. */
pid_t link_peer(const peer_link *self);

/* For link_open(), and apart so that a fuzzer can stand in. */
bks_status socket_connect(const char *place, bool may_be_host, int *connected, bks_error *error);

#endif
