/* Visits, and the guest's face as a dump. */
#include <pthread.h>

#include "guest/protocol.h"

static bool has_action(int number, void (*handler)(int)) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

/* A signal without a handler may end or stop the process, so it waits until the guest has been
 * left. So does one whose handler is likely to, and that also ends the visit early. */
static void hold_signals(guest *self) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGTSTP);
    for (int number = 1; number < NSIG; number++)
        if (has_action(number, SIG_DFL))
            sigaddset(&held, number);
    for (size_t i = 0; i < BKS_COUNT(endings); i++)
        sigaddset(&held, endings[i]);
    pthread_sigmask(SIG_BLOCK, &held, &self->old_signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &self->old_cancel_state);
    for (size_t i = 0; i < BKS_COUNT(endings); i++)
        if (!sigismember(&self->old_signals, endings[i]) && !has_action(endings[i], SIG_IGN))
            sigaddset(&self->link.interruptions, endings[i]);
}

static bks_status begin_visit(guest *self) {
    self->failure.status = BKS_OK;
    self->is_visiting = true;
    hold_signals(self);
    return self->protocol->greet(self);
}

bks_status guest_enter(guest *self) {
    BKS_TRY(begin_visit(self));
    self->are_pages_of_this_pause = self->protocol->connecting_pauses && !self->pages.count;
    return ram_survey(self);
}

static void release(guest *self) {
    bks_error first = self->failure;
    sigemptyset(&self->link.interruptions);
    bks_status status = self->protocol->release(self);
    link_close(&self->link);
    if (status == BKS_OK) {
        self->failure = first;
        return;
    }
    bks_error_prefix(&self->failure, "the guest may still be paused");
    if (first.status != BKS_OK && first.status != status)
        bks_error_prefix(&self->failure, "%s", first.message);
}

bks_status guest_leave(guest *self, bks_error *error) {
    if (self->is_visiting) {
        release(self);
        self->is_visiting = self->are_pages_of_this_pause = false;
        pthread_setcancelstate(self->old_cancel_state, NULL);
        pthread_sigmask(SIG_SETMASK, &self->old_signals, NULL);
    }
    if (self->failure.status != BKS_OK && error)
        *error = self->failure;
    return self->failure.status;
}

bool guest_runs_on(const guest *self) { return !self->protocol->connecting_pauses; }

bks_status guest_pause(guest *self) {
    BKS_TRY(self->failure.status);
    if (self->protocol->pause)
        BKS_TRY(self->protocol->pause(self));
    return self->are_pages_of_this_pause ? BKS_OK : pages_renew(self);
}

bks_status guest_confirm_pause(guest *self) {
    BKS_TRY(self->failure.status);
    return self->protocol->confirm_pause(self);
}

bks_status guest_fail_as_resumed(guest *self) {
    return bks_fail(&self->failure, BKS_ERROR_SYSTEM,
                    "another client resumed the guest while it was being read; try again");
}

bks_status guest_read_registers(guest *self, const char **text) {
    BKS_TRY(self->failure.status);
    BKS_TRY(self->protocol->monitor(self, "info registers -a", &self->registers));
    *text = (const char *)self->registers.data;
    return BKS_OK;
}

void guest_report_to(guest *self, bks_warnings *warnings) {
    self->warnings = warnings;
    if (self->doubt)
        bks_warn(warnings, "%s", self->doubt);
}

bks_status guest_fetch(guest *self, const piece *pieces, size_t count) {
    BKS_TRY(self->failure.status);
    if (self->is_visiting) {
        BKS_TRY(link_check_signals(&self->link, &self->failure));
        return ram_read(self, pieces, count);
    }
    if (self->process || begin_visit(self) == BKS_OK)
        (void)ram_read(self, pieces, count);
    if (guest_leave(self, NULL) != BKS_OK && self->warnings)
        bks_warn(self->warnings, "the guest can no longer be read: %s", self->failure.message);
    return self->failure.status;
}

static bks_status read_memory(dump *from, uint64_t address, uint8_t *buffer, size_t *length) {
    return pages_read(from->state, address, buffer, length);
}

static bool seek_note(const dump *from, uint64_t *address) {
    return search_next_note(from->state, address);
}

static void close_guest(void *state) {
    guest *self = state;
    (void)guest_leave(self, NULL);
    guest_drop_pages(self);
    bks_writer_deinit(&self->ram);
    bks_writer_deinit(&self->search.left);
    bks_writer_deinit(&self->search.found);
    bks_writer_deinit(&self->registers);
    free(self->place);
    free(self);
}

static const dump_format format = {read_memory, seek_note, close_guest};

guest *guest_of(const dump *from) { return from && from->format == &format ? from->state : NULL; }

bks_status guest_open(const char *name, dump **opened, bks_error *error) {
    dump *from = calloc(1, sizeof *from);
    *opened = from;
    if (!from)
        return bks_fail_no_memory(error);
    from->file.descriptor = -1;
    guest *self = calloc(1, sizeof *self);
    if (!self)
        return bks_fail_no_memory(error);
    self->link.socket = -1;
    self->run_length = 1;
    sigemptyset(&self->link.interruptions);
    from->format = &format;
    from->state = self;
    self->protocol = strncmp(name, "qmp:", strlen("qmp:")) == 0 ? &qmp_protocol : &gdb_protocol;
    self->place = strdup(strchr(name, ':') + 1);
    if (!self->place)
        return bks_fail_no_memory(error);
    return guest_enter(self) == BKS_OK ? BKS_OK : guest_leave(self, error);
}
