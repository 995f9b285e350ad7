#include "demangle.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

/* libiberty works on the stack, and vouches for names up to SHORT_NAME on an ordinary one. */
enum { SHORT_NAME = 1024, MAX_MANGLED = 1 << 16, MAX_DEMANGLED = 1 << 18 };

#ifdef HAVE_IBERTY

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

typedef int (*demangler)(const char *name, int flags, demangle_callbackref write, void *context);

typedef struct output {
    char *at;
    size_t left;
    jmp_buf full;
} output;

/* Back references let a short name stand for exponentially long text, so a full buffer must end
 * the work and not just the copying. */
static void append(const char *text, size_t length, void *context) {
    output *out = context;
    if (length >= out->left)
        _longjmp(out->full, 1);
    memcpy(out->at, text, length);
    out->at += length;
    out->left -= length;
    *out->at = 0;
}

static bool attempt(demangler run, const char *name, char *buffer, size_t capacity) {
    output out = {.at = buffer, .left = capacity};
    if (_setjmp(out.full))
        return false;
    /* The limit stays for Rust, where it is all that ends a cycle of back references. */
    bool is_long_cxx = run == cplus_demangle_v3_callback && strlen(name) > SHORT_NAME;
    return run(name, DMGL_PARAMS | DMGL_ANSI | (is_long_cxx ? DMGL_NO_RECURSE_LIMIT : 0), append,
               &out) &&
           out.at != buffer;
}

/* A version 0 Rust name marks a Unicode identifier by "u" and its length, and libiberty decodes
 * those on the heap. */
static bool may_allocate(const char *name) {
    for (const char *at = name; name[1] == 'R' && (at = strchr(at, 'u')); at++)
        if (at[1] >= '1' && at[1] <= '9')
            return true;
    return false;
}

static bool demangle(const char *name, char *buffer, size_t capacity, bool has_heap) {
    if (!looks_mangled(name) || (!has_heap && may_allocate(name)))
        return false;
    /* Rust's older names are valid C++ names too. */
    return attempt(rust_demangle_callback, name, buffer, capacity) ||
           attempt(cplus_demangle_v3_callback, name, buffer, capacity);
}

#else

static bool demangle(const char *name, char *buffer, size_t capacity, bool has_heap) {
    (void)name, (void)buffer, (void)capacity, (void)has_heap;
    return false;
}

#endif

bool bks_libdw_demangle(const char *name, char *buffer, size_t capacity) {
    return strnlen(name, SHORT_NAME + 1) <= SHORT_NAME && demangle(name, buffer, capacity, false);
}

typedef struct job {
    const char *name;
    char *text; /* of MAX_DEMANGLED bytes */
    bool is_done;
} job;

static void *run_job(void *context) {
    job *j = context;
    j->is_done = demangle(j->name, j->text, MAX_DEMANGLED, true);
    return NULL;
}

/* The parser may recurse at each byte. The printer keeps a table of every template ("I") for every
 * reference ("R" or "O"), and may count each of them twice. Little of this is ever touched. */
static size_t stack_for(const char *name) {
    enum { BASE = 1 << 20, PER_BYTE = 1024, PER_PAIR = 64 };
    size_t templates = 1, references = 1;
    for (const char *at = name; *at; at++) {
        templates += *at == 'I';
        references += *at == 'R' || *at == 'O';
    }
    return BASE + strlen(name) * PER_BYTE + templates * references * PER_PAIR;
}

static void run_on_large_stack(job *j) {
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) != 0)
        return;
    if (pthread_attr_setstacksize(&attributes, stack_for(j->name)) == 0 &&
        pthread_create(&thread, &attributes, run_job, j) == 0)
        pthread_join(thread, NULL);
    else
        errno = ENOMEM;
    pthread_attr_destroy(&attributes);
}

char *demangle_to_heap(const char *name) {
    size_t length = looks_mangled(name) ? strnlen(name, MAX_MANGLED + 1) : 0;
    job j = {name, length && length <= MAX_MANGLED ? malloc(MAX_DEMANGLED) : NULL, false};
    if (j.text && length <= SHORT_NAME)
        run_job(&j);
    else if (j.text)
        run_on_large_stack(&j);
    if (j.is_done)
        return j.text;
    free(j.text);
    return NULL;
}
