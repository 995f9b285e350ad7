#include <stdlib.h>
#include <string.h>

#include "base/repeats.h"
#include "shorten.h"
#include "story.h"
#include "text.h"

enum { MAX_FUNCTION_COLUMN = 48, MAX_MODULE_COLUMN = 28, LARGEST_SIGNAL = 64 };
enum { INNER_FRAMES = 2048, OUTER_FRAMES = 256 };

#define BOLD "\033[1m"
#define DIM "\033[2m"
#define RED "\033[1;31m"
#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define MAGENTA "\033[1;35m"
#define PLAIN "\033[0m"

/* Columns are as wide as one thread needs. A longer entry shifts only its own line. */
typedef struct columns {
    size_t number, function, module;
} columns;

typedef enum visibility { SHOWN, REPEATED, LEFT_OUT } visibility;

static trace_style style;

static void paint(const char *colour) {
    if (style.has_colour)
        fputs(colour, stdout);
}

/* With a NULL stream, these only measure. */
static size_t put(FILE *stream, const char *colour, const char *text) {
    if (stream)
        paint(colour);
    size_t width = text_print(stream, text);
    if (stream)
        paint(PLAIN);
    return width;
}

static size_t put_number(FILE *stream, const char *prefix, uint64_t value, unsigned base,
                         size_t width) {
    char text[32];
    size_t first = sizeof text;
    for (; value || sizeof text - first < width; value /= base)
        text[--first] = "0123456789abcdef"[value % base];
    size_t prefix_length = strlen(prefix);
    while (prefix_length)
        text[--first] = prefix[--prefix_length];
    if (stream)
        fwrite(text + first, 1, sizeof text - first, stream);
    return sizeof text - first;
}

static size_t put_function(FILE *stream, const trace *t, const trace_frame *frame,
                           const bks_symbol *symbol) {
    const char *name = symbol->function;
    if (!name && !frame->symbol)
        return 0;
    if (!name)
        return put(stream, DIM, trace_is_interrupted(t, frame + 1) ? "<signal>" : "??");
    if (style.shortens_names && strlen(name) > MAX_FUNCTION_COLUMN)
        name = shorten_name(name);
    size_t width = put(stream, symbol->jit ? MAGENTA : BOLD, name);
    return width +
           (symbol->start ? put_number(stream, "+0x", frame->pc - symbol->start, 16, 1) : 0);
}

/* The offset is what addr2line takes, and is shown where there is no name. */
static size_t put_module(FILE *stream, const trace_frame *frame, const bks_symbol *symbol) {
    if (!symbol->module || (symbol->function && strcmp(symbol->module, symbol->function) == 0))
        return 0;
    size_t width = put(stream, DIM, trace_module_label(symbol));
    if (!symbol->function && !symbol->jit)
        width += put_number(stream, "+0x", frame->pc - symbol->module_base, 16, 1);
    return width;
}

static void widen(size_t *column, size_t width, size_t limit) {
    if (width > *column && width <= limit)
        *column = width;
}

static columns measure(const trace_set *set, const trace *t) {
    columns widths = {0};
    size_t count = 0;
    bks_symbol raw;
    for (const trace_frame *frame = t->frames; frame < t->frames + t->frame_count; frame++) {
        for (const bks_symbol *s = trace_symbol(set, frame, &raw); s; s = s->outer, count++) {
            widen(&widths.function, put_function(NULL, t, frame, s), MAX_FUNCTION_COLUMN);
            widen(&widths.module, put_module(NULL, frame, s), MAX_MODULE_COLUMN);
        }
    }
    widths.number = put_number(NULL, "  #", count - 1, 10, 1);
    return widths;
}

/* Spaces are held back until something follows them, so that no line ends in one. */
static void end_column(size_t *spaces, size_t width, size_t column) {
    *spaces += (width < column ? column - width : 0) + (width || column ? 2 : 0);
}

static void flush_spaces(size_t *spaces) {
    static const char blanks[] = "                                ";
    while (*spaces) {
        size_t part = bks_min(*spaces, strlen(blanks));
        fwrite(blanks, 1, part, stdout);
        *spaces -= part;
    }
}

static void put_mark(size_t *spaces, bool applies, const char *colour, const char *mark) {
    if (!applies)
        return;
    flush_spaces(spaces);
    put(stdout, colour, mark);
    *spaces = 1;
}

static void print_frame(const columns *widths, size_t number, const trace *t,
                        const trace_frame *frame, const bks_symbol *symbol) {
    size_t spaces = 0;
    end_column(&spaces, put_number(stdout, "  #", number, 10, 1), widths->number);
    flush_spaces(&spaces);
    end_column(&spaces, put_number(stdout, "0x", frame->pc, 16, 16), 0);
    if (frame->symbol)
        flush_spaces(&spaces);
    end_column(&spaces, put_function(stdout, t, frame, symbol), widths->function);
    if (put_module(NULL, frame, symbol))
        flush_spaces(&spaces);
    end_column(&spaces, put_module(stdout, frame, symbol), widths->module);
    if (symbol->file) {
        flush_spaces(&spaces);
        put(stdout, GREEN, symbol->file);
        if (symbol->line)
            put_number(stdout, ":", symbol->line, 10, 1);
        spaces = 1;
    }
    put_mark(&spaces, symbol->outer != NULL, DIM, "[inlined]");
    put_mark(&spaces, symbol->jit, MAGENTA, "[jit]");
    put_mark(&spaces, trace_is_interrupted(t, frame), RED, "[interrupted]");
    put_mark(&spaces, frame->guessed, YELLOW, "[guessed]");
    putchar('\n');
}

void trace_print_identity(uint64_t id, const char *name) {
    printf("%" PRIu64, id);
    if (name) {
        fputs(" \"", stdout);
        text_print(stdout, name);
        putchar('"');
    }
}

static void print_condition(const bks_thread *thread) {
    if (thread->state) {
        fputs(", ", stdout);
        text_print(stdout, thread->state);
        story_print_time(thread);
    }
    if (thread->flags & BKS_THREAD_HAS_CPU)
        printf(", CPU %" PRIu32, thread->cpu);
    if (thread->flags & BKS_THREAD_CRASHED) {
        fputs(", ", stdout);
        put(stdout, RED, "crashed");
    }
    const char *name = trace_signal_name(thread);
    if (name)
        printf(": %s", name);
    else if (thread->signal > LARGEST_SIGNAL)
        printf(": exception 0x%08" PRIx32, thread->signal);
    else if (thread->signal)
        printf(": signal %" PRIu32, thread->signal);
    if (thread->flags & BKS_THREAD_HAS_FAULT_ADDRESS)
        printf(" at address 0x%" PRIx64, thread->fault_address);
    if (!(thread->flags & BKS_THREAD_HAS_FAST_FAIL))
        return;
    const char *reason = fast_fail_name(thread->fast_fail);
    if (reason)
        printf(", %s", reason);
    else
        printf(", fast fail %" PRIu64, thread->fast_fail);
}

static void print_heading(const trace *t) {
    size_t count = 0;
    for (const trace *twin = t; twin; twin = twin->twin)
        count++;
    paint(BOLD);
    if (t->twin)
        printf("%zu threads: ", count);
    else
        fputs("Thread ", stdout);
    for (const trace *twin = t; twin; twin = twin->twin) {
        trace_print_identity(twin->thread.id, twin->thread.name);
        fputs(twin->twin ? ", " : "", stdout);
    }
    paint(PLAIN);
    if (!t->twin)
        print_condition(&t->thread);
    putchar('\n');
}

static void print_entry(const trace *t) {
    if (t->has_outer_frame && !t->twin)
        printf("  entered from user mode at pc 0x%" PRIx64 ", sp 0x%" PRIx64 "\n", t->outer_pc,
               t->outer_sp);
    else if (t->process)
        puts("  entered from user mode");
}

static void print_ending(const trace *t) {
    if (!t->frame_count || !t->frames[t->frame_count - 1].process)
        print_entry(t);
    if (t->stop == BKS_STOP_END_OF_STACK)
        return;
    paint(YELLOW);
    printf("  the trace stops here: %s", bks_stop_name(t->stop));
    if (t->stop_detail)
        printf(": %s", t->stop_detail);
    if (t->stop == BKS_STOP_FRAME_LIMIT)
        fputs(": raise --max-frames to see more", stdout);
    if (t->stop_detail && t->stop_address)
        printf(" (0x%" PRIx64 ")", t->stop_address);
    paint(PLAIN);
    putchar('\n');
}

/* One for each frame, for free(). */
static uint8_t *choose_frames(const trace *t) {
    uint8_t *choices = memset(cli_resize(NULL, t->frame_count, 1), SHOWN, t->frame_count);
    bks_repeats repeats = {0};
    for (size_t i = 0, run = 0; style.folds && i <= t->frame_count; i++) {
        if (i < t->frame_count && bks_repeats_add(&repeats, t->frames[i].pc)) {
            run++;
            continue;
        }
        if (run >= BKS_SHORTEST_FOLD)
            memset(choices + i - run, REPEATED, run);
        run = 0;
    }
    size_t inner = 0;
    for (size_t shown = 0; inner < t->frame_count && shown < INNER_FRAMES; inner++)
        shown += choices[inner] == SHOWN;
    if (style.folds && t->frame_count - inner >= OUTER_FRAMES + BKS_SHORTEST_FOLD)
        memset(choices + inner, LEFT_OUT, t->frame_count - inner - OUTER_FRAMES);
    return choices;
}

static void print_frames(const trace_set *set, const trace *t) {
    columns widths = measure(set, t);
    uint8_t *choices = choose_frames(t);
    bks_symbol raw;
    for (size_t i = 0, number = 0, first_hidden = 0; i < t->frame_count; i++) {
        if (!i || choices[i] != choices[i - 1])
            first_hidden = number;
        if (i && trace_is_user_entry(t, &t->frames[i]))
            print_entry(t);
        const story_boundary *boundary = choices[i] == SHOWN ? t->frames[i].boundary : NULL;
        if (boundary)
            story_print_boundary(t, boundary);
        for (const bks_symbol *s = trace_symbol(set, &t->frames[i], &raw); s;
             s = s->outer, number++)
            if (choices[i] == SHOWN)
                print_frame(&widths, number, t, &t->frames[i], s);
        if (boundary)
            story_print_registers(t, boundary);
        if (choices[i] != SHOWN && (i + 1 == t->frame_count || choices[i + 1] != choices[i]))
            printf("      ... and %zu more%s\n", number - first_hidden,
                   choices[i] == REPEATED ? " of the same" : "; --all-frames shows them");
    }
    free(choices);
}

void trace_print_text(const trace_set *set, trace_style chosen) {
    style = chosen;
    story_print_header(set);
    for (size_t i = 0; i < set->count; i++) {
        const trace *t = &set->traces[i];
        if (t->is_twin)
            continue;
        fputs(i ? "\n" : "", stdout);
        print_heading(t);
        story_print_locks(t);
        if (t->frame_count)
            print_frames(set, t);
        print_ending(t);
    }
}
