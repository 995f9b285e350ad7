#include "demangle.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_MANGLED = 1024, MAX_DEMANGLED = 16384 };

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
    return run(name, DMGL_PARAMS | DMGL_ANSI, append, &out) && out.at != buffer;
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
    if (!looks_mangled(name) || strnlen(name, MAX_MANGLED + 1) > MAX_MANGLED ||
        (!has_heap && may_allocate(name)))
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
    return demangle(name, buffer, capacity, false);
}

char *demangle_to_heap(const char *name) {
    char text[MAX_DEMANGLED];
    return demangle(name, text, sizeof text, true) ? strdup(text) : NULL;
}
