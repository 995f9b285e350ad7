#include "jit/diagnostics.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "jit/publisher.h"
#include "os/lock.h"

enum { LONGEST = 1024 };

typedef struct message {
    struct message *next;
    uint64_t thread;
    char *text;
} message;

typedef struct queue {
    void (*callback)(void *context, const char *text);
    void *context;
    _Atomic(size_t) count;
    _Atomic(message *) posted; /* newest first, since a poster may or may not hold the lock */
    message *waiting;          /* oldest first, under the lock */
    /* Running out of memory is worth a message too. */
    atomic_bool spare_is_taken;
    message spare;
    char spare_text[LONGEST];
} queue;

void bks_diagnose(const bks_jit_options *options, const char *format, ...) {
    if (!options->diagnostic)
        return;
    char text[LONGEST];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    options->diagnostic(options->diagnostic_context, text);
}

static void post(void *context, const char *text) {
    queue *q = context;
    size_t size = strlen(text) + 1;
    message *made = malloc(sizeof *made + size);
    if (!made && atomic_exchange(&q->spare_is_taken, true))
        return;
    char *copy = made ? (char *)(made + 1) : q->spare_text;
    made = made ? made : &q->spare;
    *made = (message){atomic_load(&q->posted), bks_os_thread_key(), memcpy(copy, text, size)};
    atomic_fetch_add(&q->count, 1);
    while (!atomic_compare_exchange_weak(&q->posted, &made->next, made))
        continue;
}

bool bks_diagnostics_open(bks_jit_options *options) {
    if (!options->diagnostic)
        return true;
    queue *q = calloc(1, sizeof *q);
    if (!q)
        return false;
    q->callback = options->diagnostic;
    q->context = options->diagnostic_context;
    options->diagnostic = post;
    options->diagnostic_context = q;
    return true;
}

static void admit_posted(queue *q) {
    message *posted = atomic_exchange(&q->posted, NULL);
    message **end = &q->waiting;
    while (posted && *end)
        end = &(*end)->next;
    while (posted) {
        message *next = posted->next;
        posted->next = *end;
        *end = posted;
        posted = next;
    }
}

/* The oldest message of a thread, or of any if `thread` is 0. Returns false if there is none. */
static bool take(queue *q, uint64_t thread, char text[LONGEST]) {
    if (!atomic_load(&q->count))
        return false;
    bks_os_lock_writers();
    admit_posted(q);
    message **link = &q->waiting;
    while (*link && thread && (*link)->thread != thread)
        link = &(*link)->next;
    message *found = *link;
    if (found)
        *link = found->next;
    bks_os_unlock_writers();
    if (!found)
        return false;
    atomic_fetch_sub(&q->count, 1);
    memcpy(text, found->text, strlen(found->text) + 1);
    if (found == &q->spare)
        atomic_store(&q->spare_is_taken, false);
    else
        free(found);
    return true;
}

static void deliver(queue *q, uint64_t thread) {
    char text[LONGEST];
    while (take(q, thread, text))
        q->callback(q->context, text);
}

void bks_diagnostics_deliver(const bks_jit_options *options) {
    if (options->diagnostic == post)
        deliver(options->diagnostic_context, bks_os_thread_key());
}

void bks_diagnostics_close(const bks_jit_options *options) {
    if (options->diagnostic != post)
        return;
    deliver(options->diagnostic_context, 0);
    free(options->diagnostic_context);
}
