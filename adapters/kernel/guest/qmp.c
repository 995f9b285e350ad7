/* QMP: QEMU's monitor in JSON. Each command carries a number, by which its answer is told from
 * events and from the answers to commands that we gave up on. */
#include "guest/protocol.h"

#ifdef HAVE_JANSSON
#include <jansson.h>

static bks_status fail_as_foreign(guest *self) {
    return bks_fail(&self->failure, BKS_ERROR_MALFORMED,
                    "the peer does not speak QMP; is it the socket of QEMU's -qmp?");
}

/* A message is one line or, from -qmp-pretty, ends with a line that is not indented. */
static bool ends_message(const uint8_t *line, size_t length) {
    while (length && line[length - 1] == '\r')
        length--;
    return length && (*line == '}' || (*line == '{' && length > 1));
}

static bks_status wait_for_message(guest *self, bks_span *message) {
    size_t line = 0;
    for (size_t at = 0;; at++) {
        if (at == link_unread(&self->link).size)
            BKS_TRY(link_receive(&self->link, &self->failure));
        const uint8_t *text = link_unread(&self->link).data;
        if (*text != '{') {
            self->link.taken = self->link.input.size;
            return fail_as_foreign(self);
        }
        if (text[at] != '\n')
            continue;
        if (ends_message(text + line, at - line)) {
            *message = (bks_span){text, at + 1};
            self->link.taken += message->size;
            return BKS_OK;
        }
        line = at + 1;
    }
}

static bks_status receive(guest *self, json_t **message) {
    bks_span text;
    BKS_TRY(wait_for_message(self, &text));
    *message = json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
    return *message ? BKS_OK : fail_as_foreign(self);
}

/* Takes over `arguments`, which may be NULL. */
static bks_status send_command(guest *self, const char *name, json_t *arguments) {
    json_t *command = json_pack("{s:s, s:o*, s:I}", "execute", name, "arguments", arguments, "id",
                                (json_int_t)++self->qmp.last_id);
    char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    if (!text)
        return bks_fail_no_memory(&self->failure);
    size_t length = strlen(text);
    text[length] = '\n';
    link_allow_time(&self->link);
    bks_status status = link_send(&self->link, text, length + 1, &self->failure);
    free(text);
    return status;
}

static bks_status take_result(guest *self, const char *name, json_t *answer, json_t **result) {
    json_t *returned = json_object_get(answer, "return");
    const char *refusal =
        json_string_value(json_object_get(json_object_get(answer, "error"), "desc"));
    if (refusal)
        return bks_fail(&self->failure, BKS_ERROR_UNAVAILABLE, "QEMU refused %s: %s", name,
                        refusal);
    if (!returned)
        return fail_as_foreign(self);
    if (result)
        *result = json_incref(returned);
    return BKS_OK;
}

/* The guest is then the other client's to stop and start. */
static bks_status take_event(guest *self, const char *name) {
    if (!self->qmp.expects_pause || !name || strcmp(name, "RESUME") != 0)
        return BKS_OK;
    self->qmp.has_stopped = false;
    return guest_fail_as_resumed(self);
}

/* Gives BKS_ERROR_UNAVAILABLE if QEMU refuses. `result` may be NULL, and is for json_decref(). */
static bks_status execute(guest *self, const char *name, json_t *arguments, json_t **result) {
    BKS_TRY(send_command(self, name, arguments));
    for (;;) {
        json_t *message;
        BKS_TRY(receive(self, &message));
        json_t *id = json_object_get(message, "id");
        json_t *event = json_object_get(message, "event");
        bool is_other = event || (id && json_integer_value(id) != (json_int_t)self->qmp.last_id);
        bks_status status = is_other ? take_event(self, json_string_value(event))
                                     : take_result(self, name, message, result);
        json_decref(message);
        if (!is_other || status != BKS_OK)
            return status;
    }
}

static bks_status wait_for_first_word(guest *self) {
    link_allow_time(&self->link);
    bks_status status = link_receive(&self->link, &self->failure);
    bool is_packet = bks_span_starts_with(link_unread(&self->link), "$");
    if (is_packet)
        status = fail_as_foreign(self);
    if (is_packet || status == BKS_ERROR_SYSTEM)
        BKS_TRY(gdb_leave_if_stub(self));
    return status;
}

static bks_status greet(guest *self) {
    BKS_TRY(link_open(&self->link, self->place, false, &self->failure));
    BKS_TRY(wait_for_first_word(self));
    /* An event that the last client left unread may come first. */
    for (bool is_event = true; is_event;) {
        json_t *message;
        BKS_TRY(receive(self, &message));
        bool is_greeting = json_is_object(json_object_get(message, "QMP"));
        is_event = json_object_get(message, "event");
        json_decref(message);
        if (!is_greeting && !is_event)
            return fail_as_foreign(self);
    }
    return execute(self, "qmp_capabilities", NULL, NULL);
}

static bks_status pause_guest(guest *self) {
    json_t *state;
    BKS_TRY(execute(self, "query-status", NULL, &state));
    json_t *running = json_object_get(state, "running");
    bool is_known = json_is_boolean(running);
    self->qmp.has_stopped = json_is_true(running);
    json_decref(state);
    if (!is_known)
        return fail_as_foreign(self);
    if (self->qmp.has_stopped)
        BKS_TRY(execute(self, "stop", NULL, NULL));
    self->qmp.expects_pause = true;
    return BKS_OK;
}

static bks_status confirm_pause(guest *self) { return execute(self, "query-status", NULL, NULL); }

static bks_status monitor(guest *self, const char *command, bks_writer *text) {
    json_t *output;
    BKS_TRY(execute(self, "human-monitor-command", json_pack("{s:s}", "command-line", command),
                    &output));
    bool is_text = json_is_string(output);
    bks_writer_deinit(text);
    bks_write_string(text, is_text ? json_string_value(output) : "");
    json_decref(output);
    if (text->failed)
        return bks_fail_no_memory(&self->failure);
    return is_text ? BKS_OK : fail_as_foreign(self);
}

bks_status qmp_save(guest *self, uint64_t address, uint64_t size, const char *path) {
    return execute(self, "pmemsave",
                   json_pack("{s:I, s:I, s:s}", "val", (json_int_t)address, "size",
                             (json_int_t)size, "filename", path),
                   NULL);
}

static bks_status release(guest *self) {
    self->qmp.expects_pause = false;
    bks_status status = self->qmp.has_stopped ? execute(self, "cont", NULL, NULL) : BKS_OK;
    /* What broke may be the connection alone. */
    if (status == BKS_ERROR_TRUNCATED || status == BKS_ERROR_MALFORMED) {
        status = greet(self);
        if (status == BKS_OK)
            status = execute(self, "cont", NULL, NULL);
    }
    self->qmp.has_stopped = false;
    qmp_remove_file(&self->qmp);
    return status;
}

const guest_protocol qmp_protocol = {.greet = greet,
                                     .pause = pause_guest,
                                     .confirm_pause = confirm_pause,
                                     .monitor = monitor,
                                     .read = qmp_read,
                                     .release = release};

#else

static bks_status refuse(guest *self) {
    return bks_fail(&self->failure, BKS_ERROR_UNSUPPORTED,
                    "this build lacks Jansson, and so QMP; QEMU's gdb socket works without it");
}

static bks_status do_nothing(guest *self) {
    (void)self;
    return BKS_OK;
}

bks_status qmp_save(guest *self, uint64_t address, uint64_t size, const char *path) {
    (void)address, (void)size, (void)path;
    return refuse(self);
}

const guest_protocol qmp_protocol = {.greet = refuse, .release = do_nothing};

#endif
