/* QEMU's gdb stub. A packet is "$TEXT#SUM", and each of ours gets one answer, in order. Between
 * them may come the monitor's output, and word that the guest has stopped.
 *
 * To connect pauses the guest, and only a detach resumes it. Up to 8.0 the stub announces that
 * stop, which tells us that the guest was running. Later releases keep silent. */
#include <ctype.h>

#include "guest/protocol.h"

/* The stub answers with at most 2 KiB of memory. Requests go ahead of their answers, but never so
 * far that both sides could wait to write. */
enum { LARGEST_READ = 2048, REQUESTS_AHEAD = 64, LONGEST_COMMAND = 64 };

static bks_status fail_as_foreign(guest *self) {
    return bks_fail(&self->failure, BKS_ERROR_MALFORMED,
                    "the peer does not speak as QEMU's gdb stub; is it the socket of its -gdb?");
}

static uint8_t checksum(const uint8_t *bytes, size_t size) {
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum = (uint8_t)(sum + bytes[i]);
    return sum;
}

static bool decode_hex(const uint8_t *digits, size_t size, uint8_t *bytes) {
    for (size_t i = 0; i < 2 * size; i++) {
        if (!isxdigit(digits[i]))
            return false;
        int value = isdigit(digits[i]) ? digits[i] - '0' : tolower(digits[i]) - 'a' + 10;
        bytes[i / 2] = (uint8_t)(i % 2 ? bytes[i / 2] | value : value << 4);
    }
    return true;
}

static bool is_text(bks_span packet, const char *text) {
    return packet.size == strlen(text) && bks_span_starts_with(packet, text);
}

enum { LONGEST_PACKET = 4 * LONGEST_COMMAND };

/* Returns its length. */
static size_t make_packet(guest *self, const char *text, char packet[LONGEST_PACKET]) {
    self->gdb.unanswered++;
    return (size_t)snprintf(packet, LONGEST_PACKET, "+$%s#%02x", text,
                            checksum((const uint8_t *)text, strlen(text)));
}

static bks_status send_request(guest *self, const char *text) {
    char packet[LONGEST_PACKET];
    link_allow_time(&self->link);
    return link_send(&self->link, packet, make_packet(self, text, packet), &self->failure);
}

static bks_status receive_packet(guest *self, bks_span *packet) {
    enum { ENDING = sizeof "#00" - 1 };
    for (size_t searched = 0;;) {
        bks_span unread = link_unread(&self->link);
        if (unread.size && *unread.data == '+') {
            self->link.taken++;
            continue;
        }
        if (unread.size && *unread.data != '$')
            return fail_as_foreign(self);
        const uint8_t *end =
            unread.size ? memchr(unread.data + searched, '#', unread.size - searched) : NULL;
        searched = end ? (size_t)(end - unread.data) : unread.size;
        if (end && searched + ENDING <= unread.size) {
            uint8_t sum;
            *packet = (bks_span){unread.data + 1, searched - 1};
            self->link.taken += searched + ENDING;
            bool is_sound =
                decode_hex(end + 1, 1, &sum) && sum == checksum(packet->data, packet->size);
            return is_sound ? BKS_OK : fail_as_foreign(self);
        }
        BKS_TRY(link_receive(&self->link, &self->failure));
    }
}

static bks_status add_output(guest *self, bks_span packet, bks_writer *output) {
    size_t size = (packet.size - 1) / 2;
    if (output->size + size > LARGEST_MESSAGE)
        return bks_fail(&self->failure, BKS_ERROR_LIMIT, "an answer has over %d MiB",
                        LARGEST_MESSAGE >> 20);
    uint8_t *space = size ? bks_write_space(output, size) : NULL;
    if (size && !space)
        return bks_fail_no_memory(&self->failure);
    return decode_hex(packet.data + 1, size, space) ? BKS_OK : fail_as_foreign(self);
}

/* The answer lasts until the next. `output` may be NULL. */
static bks_status receive_answer(guest *self, bks_span *answer, bks_writer *output) {
    for (;;) {
        BKS_TRY(receive_packet(self, answer));
        if (bks_span_starts_with(*answer, "T")) {
            self->gdb.was_running = true;
            /* A byte that reaches the stub while the guest runs stops it, and is dropped. */
            self->gdb.has_lost_request = self->gdb.expects_pause;
            if (self->gdb.has_lost_request)
                return guest_fail_as_resumed(self);
        } else if (bks_span_starts_with(*answer, "W")) {
            return bks_fail(&self->failure, BKS_ERROR_TRUNCATED, "QEMU has ended");
        } else if (!bks_span_starts_with(*answer, "O") || is_text(*answer, "OK")) {
            self->gdb.unanswered--;
            return BKS_OK;
        } else if (output) {
            BKS_TRY(add_output(self, *answer, output));
        }
    }
}

static bks_status command(guest *self, const char *text, bks_writer *output) {
    bks_span answer;
    BKS_TRY(send_request(self, text));
    BKS_TRY(receive_answer(self, &answer, output));
    return is_text(answer, "OK") ? BKS_OK : fail_as_foreign(self);
}

static bks_status monitor(guest *self, const char *line, bks_writer *text) {
    char request[sizeof "qRcmd," + 2 * (size_t)LONGEST_COMMAND] = "qRcmd,";
    for (size_t i = 0; i < LONGEST_COMMAND && line[i]; i++)
        (void)snprintf(request + strlen("qRcmd,") + 2 * i, 3, "%02x", (uint8_t)line[i]);
    bks_writer_deinit(text);
    BKS_TRY(command(self, request, text));
    bks_write_u8(text, 0);
    return text->failed ? bks_fail_no_memory(&self->failure) : BKS_OK;
}

/* A guest that stopped for a reason of its own says so, as in "paused (guest-panicked)". */
static bks_status ask_status(guest *self, bks_writer *text) {
    BKS_TRY(monitor(self, "info version", text));
    char *rest;
    unsigned long major = strtoul((const char *)text->data, &rest, 10);
    unsigned long minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    bool announces_stops = major < 8 || (major == 8 && !minor);
    BKS_TRY(monitor(self, "info status", text));
    self->gdb.has_asked_status = true;
    self->gdb.was_paused = announces_stops || strstr((const char *)text->data, "paused (");
    if (!self->gdb.was_paused && !self->gdb.was_running)
        self->doubt =
            "since 8.1, QEMU's gdb stub does not say whether the guest was running, so it "
            "is resumed; QMP leaves a paused guest paused";
    return BKS_OK;
}

static bool knows_whether_paused(const gdb_state *state) {
    return state->was_running || state->has_asked_status;
}

static bks_status learn_whether_paused(guest *self) {
    if (knows_whether_paused(&self->gdb))
        return BKS_OK;
    bks_writer text = {0};
    bks_status status = ask_status(self, &text);
    bks_writer_deinit(&text);
    return status;
}

static bks_status ask_mode(guest *self) {
    self->gdb = (gdb_state){0};
    return send_request(self, "qqemu.PhyMemMode");
}

/* No other stub knows the question. */
static bks_status receive_mode(guest *self, bool *is_physical) {
    bks_span mode;
    BKS_TRY(receive_answer(self, &mode, NULL));
    *is_physical = is_text(mode, "1");
    if (!*is_physical && !is_text(mode, "0"))
        return fail_as_foreign(self);
    self->gdb.is_qemu = true;
    return learn_whether_paused(self);
}

static bks_status use_physical_mode(guest *self) {
    return command(self, "Qqemu.PhyMemMode:1", NULL);
}

static bks_status connect_to_stub(guest *self) {
    bool is_physical;
    BKS_TRY(link_open(&self->link, self->place, true, &self->failure));
    BKS_TRY(ask_mode(self));
    BKS_TRY(receive_mode(self, &is_physical));
    /* The mode outlasts the connection, and would mislead the next debugger. */
    self->gdb.has_set_mode = !is_physical;
    self->gdb.expects_pause = true;
    return use_physical_mode(self);
}

/* Until this is done we do not know how to leave the guest, so no signal cuts it short. */
static bks_status greet(guest *self) {
    sigset_t interruptions = self->link.interruptions;
    sigemptyset(&self->link.interruptions);
    bks_status status = connect_to_stub(self);
    self->link.interruptions = interruptions;
    /* A tunnel may have reached the stub before it broke. */
    if (status == BKS_ERROR_TRUNCATED && !self->link.has_spoken)
        return bks_fail(&self->failure, status,
                        "the peer closed the connection at once; if that reached QEMU, the guest "
                        "is paused");
    return status;
}

static bks_status receive_piece(guest *self, const piece *wanted) {
    for (size_t done = 0; done < wanted->size; done += LARGEST_READ) {
        size_t size = bks_min(wanted->size - done, LARGEST_READ);
        bks_span answer;
        link_allow_time(&self->link);
        BKS_TRY(receive_answer(self, &answer, NULL));
        if (answer.size != 2 * size || !decode_hex(answer.data, size, wanted->bytes + done))
            return bks_fail(&self->failure, BKS_ERROR_MALFORMED,
                            "the stub does not give the memory at 0x%" PRIx64, wanted->address);
    }
    return BKS_OK;
}

static bks_status request_pieces(guest *self, const piece *pieces, size_t count) {
    char packets[REQUESTS_AHEAD * (PAGE / LARGEST_READ) * LONGEST_COMMAND + LONGEST_PACKET];
    size_t length = 0;
    for (const piece *each = pieces; each < pieces + count; each++) {
        for (size_t done = 0; done < each->size; done += LARGEST_READ) {
            char text[LONGEST_COMMAND];
            (void)snprintf(text, sizeof text, "m%" PRIx64 ",%zx", each->address + done,
                           (size_t)bks_min(each->size - done, LARGEST_READ));
            length += make_packet(self, text, packets + length);
        }
    }
    link_allow_time(&self->link);
    return link_send(&self->link, packets, length, &self->failure);
}

static bks_status read_pieces(guest *self, const piece *pieces, size_t count) {
    for (size_t batch; count; pieces += batch, count -= batch) {
        batch = bks_min(count, REQUESTS_AHEAD);
        BKS_TRY(request_pieces(self, pieces, batch));
        for (size_t i = 0; i < batch; i++)
            BKS_TRY(receive_piece(self, &pieces[i]));
    }
    return BKS_OK;
}

static bool must_resume(const gdb_state *state) { return state->was_running || !state->was_paused; }

/* The process is named in case an earlier debugger has left the stub in multiprocess mode. */
static bks_status restore(guest *self) {
    if (self->gdb.has_set_mode)
        BKS_TRY(send_request(self, "Qqemu.PhyMemMode:0"));
    if (must_resume(&self->gdb))
        BKS_TRY(send_request(self, "D;1"));
    bks_span answer = {(const uint8_t *)"OK", strlen("OK")};
    bool is_idle = !self->gdb.has_set_mode && !must_resume(&self->gdb);
    while (self->gdb.unanswered && !is_idle)
        BKS_TRY(receive_answer(self, &answer, NULL));
    return is_text(answer, "OK") ? BKS_OK : fail_as_foreign(self);
}

static bool is_broken(bks_status status) {
    return status == BKS_ERROR_TRUNCATED || status == BKS_ERROR_MALFORMED;
}

/* What broke may be the connection alone. */
static bks_status restore_by_new_connection(guest *self) {
    self->gdb.unanswered = 0;
    self->gdb.expects_pause = false;
    BKS_TRY(link_open(&self->link, self->place, true, &self->failure));
    BKS_TRY(learn_whether_paused(self));
    return restore(self);
}

static bks_status release(guest *self) {
    if (self->link.socket < 0)
        return BKS_OK;
    if (!self->gdb.is_qemu && !self->gdb.was_running) {
        /* A stub that has another client accepts us when that leaves, and so pauses the guest. */
        if (!self->link.has_spoken)
            (void)send_request(self, "D;1");
        return BKS_OK;
    }
    if (!knows_whether_paused(&self->gdb) || self->gdb.has_lost_request)
        return restore_by_new_connection(self);
    bks_status status = restore(self);
    return is_broken(status) || self->gdb.has_lost_request ? restore_by_new_connection(self)
                                                           : status;
}

bks_status gdb_leave_if_stub(guest *self) {
    const bks_error earlier = self->failure;
    bool is_physical;
    sigemptyset(&self->link.interruptions);
    if (ask_mode(self) == BKS_OK) {
        link_allow_moment(&self->link);
        (void)receive_mode(self, &is_physical);
    }
    if (!self->gdb.is_qemu && !self->gdb.was_running) {
        self->failure = earlier;
        return BKS_OK;
    }
    const char *outcome = release(self) == BKS_OK ? "" : "; the guest may still be paused";
    return bks_fail(&self->failure, BKS_ERROR_ARGUMENT,
                    "the peer does not speak QMP but is a gdb stub, so name it with gdb:%s",
                    outcome);
}

const guest_protocol gdb_protocol = {.connecting_pauses = true,
                                     .greet = greet,
                                     .confirm_pause = use_physical_mode,
                                     .monitor = monitor,
                                     .read = read_pieces,
                                     .release = release};
