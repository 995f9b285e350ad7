#include "guest/link.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { SIGNAL_CHECK_MILLISECONDS = 50, MOMENT_MILLISECONDS = 1000, RECEIVE_SIZE = 65536 };

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bks_status link_open(peer_link *self, const char *place, bool may_be_host, bks_error *error) {
    link_close(self);
    self->has_spoken = false;
    return socket_connect(place, may_be_host, &self->socket, error);
}

void link_close(peer_link *self) {
    if (self->socket >= 0)
        close(self->socket);
    self->socket = -1;
    self->taken = 0;
    bks_writer_deinit(&self->input);
}

void link_allow_time(peer_link *self) {
    self->deadline = milliseconds() + INT64_C(1000) * PATIENCE_SECONDS;
}

void link_allow_moment(peer_link *self) { self->deadline = milliseconds() + MOMENT_MILLISECONDS; }

bks_status link_check_signals(const peer_link *self, bks_error *error) {
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &self->interruptions);
    return sigisemptyset(&pending) ? BKS_OK : bks_fail_errno(error, EINTR, "gave up on the guest");
}

static bks_status fail_for_time(const peer_link *self, bks_error *error) {
    bks_error_set(error, BKS_ERROR_SYSTEM, "no answer within %d seconds%s", PATIENCE_SECONDS,
                  self->has_spoken ? ""
                                   : "; is it QEMU's socket, and does another client hold it?");
    error->os_error = ETIMEDOUT;
    return BKS_ERROR_SYSTEM;
}

static bks_status wait_for(const peer_link *self, short event, bks_error *error) {
    struct pollfd wanted = {.fd = self->socket, .events = event};
    for (;;) {
        BKS_TRY(link_check_signals(self, error));
        int64_t left = self->deadline - milliseconds();
        if (left <= 0)
            return fail_for_time(self, error);
        int ready = poll(&wanted, 1, (int)bks_min((uint64_t)left, SIGNAL_CHECK_MILLISECONDS));
        if (ready > 0)
            return BKS_OK;
        if (ready < 0 && errno != EINTR)
            return bks_fail_errno(error, errno, "cannot wait for the socket");
    }
}

static bks_status fail_as_closed(bks_error *error) {
    return bks_fail(error, BKS_ERROR_TRUNCATED, "the peer closed the connection");
}

static bool is_passing(int number) { return number == EAGAIN || number == EINTR; }

bks_status link_send(peer_link *self, const void *bytes, size_t size, bks_error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(self->socket, (const char *)bytes + done, size - done,
                            MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent >= 0)
            done += (size_t)sent;
        else if (is_passing(errno))
            BKS_TRY(wait_for(self, POLLOUT, error));
        else
            return fail_as_closed(error);
    }
    return BKS_OK;
}

bks_status link_receive(peer_link *self, bks_error *error) {
    bks_span unread = link_unread(self);
    if (unread.size > LARGEST_MESSAGE)
        return bks_fail(error, BKS_ERROR_LIMIT, "an answer has over %d MiB", LARGEST_MESSAGE >> 20);
    if (self->taken)
        memmove(self->input.data, unread.data, unread.size);
    self->input.size = unread.size;
    self->input.failed = false;
    self->taken = 0;
    uint8_t *space = bks_write_space(&self->input, RECEIVE_SIZE);
    if (!space)
        return bks_fail_no_memory(error);
    self->input.size = unread.size;
    ssize_t size;
    do {
        BKS_TRY(wait_for(self, POLLIN, error));
        size = recv(self->socket, space, RECEIVE_SIZE, MSG_DONTWAIT);
    } while (size < 0 && is_passing(errno));
    if (size <= 0)
        return fail_as_closed(error);
    self->input.size += (size_t)size;
    self->has_spoken = true;
    return BKS_OK;
}

pid_t link_peer(const peer_link *self) {
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    return getsockopt(self->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}
