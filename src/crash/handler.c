/* Printing this process's stack when nothing can be trusted: no heap, no stdio and no lock. Symbol
 * tables are scanned in a mapping of their file, which is slow but needs no index. */
#include <backstair/crash.h>
#include <backstair/unwind.h>
#include <errno.h>

#include "base/repeats.h"
#include "base/sized.h"
#include "locate/own_file.h"
#include "os/cancel.h"
#include "os/crash.h"
#include "os/file.h"
#include "os/self.h"
#include "space/target.h"
#include "symbol/elf_names.h"
#include "symbol/region_names.h"

enum { STDERR = 2, INNER_LINES = 192, OUTER_FRAMES = 64, MAX_STEPS = 1 << 26, MAX_DEMANGLED = 512 };

typedef struct printer {
    bks_symbol_sink sink; /* first, so that add_frame() finds the rest */
    bks_crash_options options;
    char pending[256];
    size_t pending_size;
    uint64_t pc, number;
    size_t lines;
    /* The latest frame of the answer. It was inlined if another follows. */
    bool is_held;
    const char *unnamed; /* what a frame without a name is called */
    bks_symbol held;
} printer;

static bks_crash_options installed;

static void flush(printer *p) {
    int descriptor = p->options.descriptor;
    bks_os_write_fully(p->options.handle, descriptor ? descriptor : STDERR, p->pending,
                       p->pending_size);
    p->pending_size = 0;
}

static void put_byte(printer *p, char byte) {
    p->pending[p->pending_size++] = byte;
    if (byte == '\n' || p->pending_size == sizeof p->pending)
        flush(p);
}

static void put(printer *p, const char *text) {
    while (*text)
        put_byte(p, *text++);
}

static void put_number(printer *p, const char *prefix, uint64_t value, unsigned base,
                       size_t width) {
    char digits[20];
    size_t count = 0;
    for (; value || count < width; value /= base)
        digits[count++] = "0123456789abcdef"[value % base];
    put(p, prefix);
    while (count)
        put_byte(p, digits[--count]);
}

/* A crash log's encoding is unknown, so all but printable ASCII is escaped. */
static void put_escaped(printer *p, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (text[i] >= ' ' && text[i] <= '~')
            put_byte(p, text[i]);
        else
            put_number(p, "\\x", (uint8_t)text[i], 16, 2);
    }
}

static void put_function(printer *p, const char *name, size_t length) {
    char text[MAX_DEMANGLED];
    if (!name)
        put(p, p->unnamed);
    else if (p->options.demangle && p->options.demangle(name, text, sizeof text))
        put_escaped(p, text, strlen(text));
    else
        put_escaped(p, name, length);
}

static void put_frame(printer *p, const bks_symbol *frame, size_t name_length) {
    put_number(p, "#", p->number, 10, 1);
    put(p, p->number < 10 ? "  " : " ");
    put_number(p, "0x", p->pc, 16, 16);
    put(p, " ");
    put_function(p, frame->function, name_length);
    if (frame->function && frame->start)
        put_number(p, "+0x", p->pc - frame->start, 16, 1);
    if (frame->file) {
        put(p, " at ");
        put_escaped(p, frame->file, strlen(frame->file));
        put_number(p, ":", frame->line, 10, 1);
    }
    p->number++;
    p->lines++;
}

static size_t length_of(const char *text) { return text ? strlen(text) : 0; }

static void add_frame(bks_symbol_sink *sink, const char *function, uint64_t start, const char *file,
                      uint32_t line) {
    printer *p = (printer *)sink;
    if (p->is_held) {
        put_frame(p, &p->held, length_of(p->held.function));
        put(p, " [inlined] [jit]\n");
    }
    p->held = (bks_symbol){.function = function, .start = start, .file = file, .line = line};
    p->is_held = true;
}

/* The name may point into *file, which the caller unmaps. */
static bool find_name(bks_module *module, uint64_t address, bks_span *file, bks_elf_name *name) {
    bks_span bytes = bks_section_span(&module->sections[BKS_SECTION_OBJECT]);
    /* Windows needs the heap to open a file, and its images are not ELF anyway. */
    if (!BKS_HOST_IS_WINDOWS && !bytes.size && bks_own_file_prove(module, NULL) == BKS_OK &&
        module->path && bks_os_map_file(module->path, file, NULL) == BKS_OK)
        bytes = *file;
    bks_elf elf;
    if (bks_elf_parse(bytes, &elf, NULL) == BKS_OK && bks_elf_matches(&elf, module))
        return bks_elf_names_scan(&elf, address - module->base, name);
    return bks_elf_names_scan_loaded(module, address - module->base, name);
}

static void put_outermost(printer *p, bks_module *module, uint64_t address) {
    bks_span file = {0};
    bks_elf_name name = {.length = length_of(p->held.function)};
    if (!p->held.function && module->end && find_name(module, address, &file, &name)) {
        p->held.function = name.text;
        p->held.start = name.start + module->base;
    }
    put_frame(p, &p->held, name.length);
    bks_os_unmap_file(file);
}

static void put_module(printer *p, const bks_module *module) {
    if (module->name && module->name != p->held.function) {
        put(p, " (");
        put_escaped(p, module->name, strlen(module->name));
        if (!(module->flags & BKS_MODULE_JIT))
            put_number(p, "+0x", p->pc - module->base, 16, 1);
        put(p, ")");
    }
    if (module->flags & BKS_MODULE_JIT)
        put(p, " [jit]");
}

BKS_NOINLINE static bool is_signal_frame(const bks_cursor *cursor) {
    bks_cursor caller = *cursor;
    return bks_cursor_step(&caller) == BKS_OK && !bks_cursor_at_return_address(&caller);
}

static void print_frame(printer *p, const bks_cursor *cursor) {
    p->unnamed = is_signal_frame(cursor) ? "<signal>" : "??";
    p->pc = bks_cursor_pc(cursor);
    p->held = (bks_symbol){0};
    p->is_held = false;
    uint64_t address = p->pc - bks_cursor_at_return_address(cursor);
    bks_module module;
    bks_pin pin;
    if (bks_target_pin_module(bks_cursor_target(cursor), address, &module, &pin) != BKS_OK)
        module = (bks_module){0};
    bks_region_names_find(&p->sink, &module, address);
    put_outermost(p, &module, address);
    put_module(p, &module);
    bks_registry_unpin(pin);
    if (bks_cursor_method(cursor) != BKS_METHOD_CONTEXT && !bks_cursor_at_return_address(cursor))
        put(p, " [interrupted]");
    put(p, bks_cursor_guessed(cursor) ? " [guessed]\n" : "\n");
}

static void print_stop(printer *p, const bks_cursor *cursor) {
    const char *detail = NULL;
    bks_stop stop = bks_cursor_stop(cursor, &detail, NULL);
    if (stop == BKS_STOP_END_OF_STACK)
        return;
    put(p, "The trace stops here: ");
    put(p, bks_stop_name(stop == BKS_STOP_NONE ? BKS_STOP_FRAME_LIMIT : stop));
    if (detail) {
        put(p, ": ");
        put(p, detail);
    }
    put(p, "\n");
}

typedef struct walk {
    bks_cursor cursor;
    bool has_frame, is_repeat;
    size_t steps;
    bks_repeats repeats;
} walk;

static void step(walk *w) {
    w->has_frame = ++w->steps < MAX_STEPS && bks_cursor_step(&w->cursor) == BKS_OK;
    w->is_repeat = w->has_frame && bks_repeats_add(&w->repeats, bks_cursor_pc(&w->cursor));
}

static void put_left_out(printer *p, uint64_t count, const char *what) {
    put_number(p, "    ... and ", count, 10, 1);
    put(p, what);
    p->number += count;
    p->lines++;
}

BKS_NOINLINE static void fold_repeats(printer *p, walk *w) {
    bks_cursor first = w->cursor;
    size_t count = 0;
    for (; w->is_repeat; step(w))
        count++;
    if (count >= BKS_SHORTEST_FOLD) {
        put_left_out(p, count, " more of the same\n");
        return;
    }
    for (; count--; (void)bks_cursor_step(&first))
        print_frame(p, &first);
}

BKS_NOINLINE static void skip_to_outer_frames(printer *p, walk *w) {
    bks_cursor ahead = w->cursor;
    size_t left = 1;
    while (w->steps + left < MAX_STEPS && bks_cursor_step(&ahead) == BKS_OK)
        left++;
    if (left < OUTER_FRAMES + BKS_SHORTEST_FOLD)
        return;
    put_left_out(p, left - OUTER_FRAMES, " more\n");
    for (; left > OUTER_FRAMES; left--)
        step(w);
}

/* Runaway recursion would bury its own cause, which lies in the outermost frames. */
static void print_frames(printer *p, walk *w) {
    bool has_skipped = false;
    (void)bks_repeats_add(&w->repeats, bks_cursor_pc(&w->cursor));
    for (w->has_frame = true; w->has_frame;) {
        if (w->is_repeat) {
            fold_repeats(p, w);
        } else if (p->lines >= INNER_LINES && !has_skipped) {
            skip_to_outer_frames(p, w);
            has_skipped = true;
        } else {
            print_frame(p, &w->cursor);
            step(w);
        }
    }
    print_stop(p, &w->cursor);
}

static bks_status import_options(bks_crash_options *ours, const bks_crash_options *theirs,
                                 bks_error *error) {
    BKS_TRY(BKS_IMPORT(bks_crash_options, demangle, ours, theirs, error));
    if (ours->handle && !BKS_HOST_IS_WINDOWS)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "bks_crash_options.handle is for Windows");
    return BKS_OK;
}

BKS_NOINLINE void bks_crash_print_stack(const void *context, const bks_crash_options *options) {
    int saved_errno = errno;
    int cancel_state = bks_os_hold_cancel();
    printer p = {.sink.add_frame = add_frame};
    if (import_options(&p.options, options, NULL) != BKS_OK)
        p.options = (bks_crash_options){0};
    const uint32_t flags = BKS_WALK_GUESS | BKS_WALK_CHECK_PAGES;
    walk w = {0};
    if (context) {
        bks_cursor_init_context(&w.cursor, context, flags);
    } else {
        bks_cursor_init_here(&w.cursor, flags);
        (void)bks_cursor_step(&w.cursor);
    }
    print_frames(&p, &w);
    bks_os_allow_cancel(cancel_state);
    errno = saved_errno;
}

static void report(const bks_os_crash *crash) {
    printer p = {.options = installed};
    put_number(&p, "Thread ", crash->thread, 10, 1);
    put(&p, " crashed: ");
    if (crash->cause)
        put(&p, crash->cause);
    else
        put_number(&p, "exception 0x", crash->code, 16, 8);
    if (crash->has_address)
        put_number(&p, " at address 0x", crash->address, 16, 1);
    put(&p, "\n");
    bks_crash_print_stack(crash->context, &installed);
}

bks_status bks_crash_prepare_thread(bks_error *error) { return bks_os_prepare_crash_stack(error); }

bks_status bks_crash_install_handler(const bks_crash_options *options, bks_error *error) {
    bks_crash_options ours;
    BKS_TRY(import_options(&ours, options, error));
    BKS_TRY(bks_crash_prepare_thread(error));
    ours.size = sizeof ours;
    installed = ours;
    return bks_os_catch_crashes(report, error);
}
