#include <stdlib.h>
#include <string.h>
#ifdef HAVE_LIBDW
#include <backstair/libdw.h>
#endif

#include "host.h"
#include "json.h"
#include "kernel_options.h"
#include "locate/guest_name.h"
#include "open.h"
#include "progress.h"
#include "stack_counts.h"
#include "user_names.h"
#include "warnings.h"

enum { DEFAULT_MAX_FRAMES = 1 << 20, DEFAULT_INTERVAL_MS = 10, MAX_INTERVAL_MS = 86400000 };

static cli_list threads;
static cli_number max_frames = {DEFAULT_MAX_FRAMES, false};
static cli_number samples = {1, false}, interval = {DEFAULT_INTERVAL_MS, false};
static bool raw, names_only, mangled, no_guess, group, folded;
static bool all_frames, full_names, no_disturb;
static const char *colour = "auto";

static const char *store_positive(const char *text, void *destination) {
    const cli_number *number = destination;
    return cli_store_number(text, destination) || !number->value ? "a number above 0" : NULL;
}

static const char *store_interval(const char *text, void *destination) {
    bool is_valid = !cli_store_number(text, destination) && interval.value <= MAX_INTERVAL_MS;
    return is_valid ? NULL : "a number of milliseconds, up to a day";
}

static const char *store_colour(const char *text, void *destination) {
    if (strcmp(text, "auto") != 0 && strcmp(text, "always") != 0 && strcmp(text, "never") != 0)
        return "auto, always or never";
    return cli_store_text(text, destination);
}

static const cli_option options[] = {
    {"--thread", "ID|NAME", "only this thread; may be repeated", cli_store_list, &threads},
    {"--max-frames", "N", "walk at most N frames of each thread", store_positive, &max_frames},
    {"--group", NULL, "print identical stacks once", cli_store_flag, &group},
    {"--all-frames", NULL, "do not fold repeated frames or cut very long traces", cli_store_flag,
     &all_frames},
    {"--full-names", NULL, "do not shorten long C++ names on a terminal", cli_store_flag,
     &full_names},
    {"--raw", NULL, "addresses and modules alone; read no symbols", cli_store_flag, &raw},
    {"--no-lines", NULL, "names alone; no files, lines or inlined calls", cli_store_flag,
     &names_only},
    {"--no-demangle", NULL, "leave C++ and Rust names mangled", cli_store_flag, &mangled},
    {"--no-guess", NULL, "stop at code without unwind tables, and do not guess", cli_store_flag,
     &no_guess},
    {"--no-disturb", NULL, "never stop a thread that is blocked in a call which would notice",
     cli_store_flag, &no_disturb},
    {"--color", "auto|always|never", "when to use colour; auto is on a terminal", store_colour,
     &colour},
    {"--folded", NULL, "print folded stacks with counts, for a flame graph", cli_store_flag,
     &folded},
    {"--samples", "N", "take N snapshots of a process or guest", store_positive, &samples},
    {"--interval", "MS", "the time between snapshots (10)", store_interval, &interval},
    {0}};

typedef struct session {
    bks_target *target;
    bks_symbolizer *symbolizer;      /* NULL in raw mode */
    bks_symbolizer *user_symbolizer; /* for a kernel's processes, or NULL */
    stack_counts counts;
    bool met_nameless_code;
} session;

static bool wants_colour(void) {
    if (strcmp(colour, "auto") != 0)
        return strcmp(colour, "always") == 0;
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return host_is_terminal(stdout) && !(refusal && *refusal) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

static int create_symbolizer(session *s, bks_symbolizer **symbolizer) {
    bks_open_options places = open_settings();
    bks_symbolizer_options settings = {.size = sizeof settings,
                                       .flags = (names_only ? BKS_SYMBOLS_NAMES_ONLY : 0U) |
                                                (mangled ? BKS_SYMBOLS_MANGLED : 0U),
                                       .sysroot = places.sysroot,
                                       .search = places.search,
                                       .search_count = places.search_count,
                                       .progress = progress_report,
                                       .progress_context = s};
#ifdef HAVE_LIBDW
    settings.provider = bks_libdw_provider();
#endif
    bks_error error;
    if (raw || bks_symbolizer_create(s->target, &settings, symbolizer, &error) == BKS_OK)
        return EXIT_DONE;
    return cli_fail("%s", error.message);
}

/* Prints the traces, or the counts if `set` is NULL. */
static void print(session *s, const trace_set *set) {
    progress_clear();
    if (cli_json) {
        json_begin_document();
        open_describe_json(s->target);
        if (set)
            trace_print_json(set);
        else
            stack_counts_print_json(&s->counts);
        warnings_print_json(s->target, s->symbolizer);
        json_end_document();
    } else if (set) {
        trace_print_text(set,
                         (trace_style){.has_colour = wants_colour(),
                                       .shortens_names = !full_names && host_is_terminal(stdout),
                                       .folds = !all_frames});
    } else {
        stack_counts_print_folded(&s->counts);
    }
}

/* A frame that has a caller is in code, and not at a wild address. */
static bool has_nameless_code(const trace_set *set) {
    for (size_t thread = 0; thread < set->count; thread++) {
        const trace *t = &set->traces[thread];
        for (size_t i = 0; i + 1 < t->frame_count; i++) {
            const bks_symbol *symbol = t->frames[i].symbol;
            if (symbol && !symbol->function && !symbol->module &&
                t->frames[i + 1].method != BKS_METHOD_LEAF)
                return true;
        }
    }
    return false;
}

/* Returns the number of threads. */
static size_t take_sample(session *s, bool is_first) {
    trace_request request = {
        threads, max_frames.value, no_guess ? 0 : BKS_WALK_GUESS, kernel_wants_user, false, false};
    trace_set set = trace_collect(s->target, &request);
    if (s->symbolizer)
        trace_symbolize(&set, s->symbolizer);
    if (kernel_wants_user)
        user_names_find(&set, s->user_symbolizer);
    s->met_nameless_code |= has_nameless_code(&set);
    if (group)
        trace_group(&set);
    if (folded) {
        stack_counts_add(&s->counts, &set);
    } else if (set.count || !CLI_COUNT(threads)) {
        fputs(is_first || cli_json ? "" : "\n", stdout);
        print(s, &set);
    }
    size_t count = set.count;
    trace_free(&set);
    return count;
}

/* A snapshot that is late is not made up for, since a burst would weigh one moment too heavily. */
static bool take_next_snapshot(session *s, uint64_t *due, uint64_t taken) {
    uint64_t now = host_milliseconds();
    *due = *due + interval.value > now ? *due + interval.value : now;
    fflush(stdout);
    cli_check_output();
    host_sleep(*due - now);
    bks_error error = {.message = "interrupted"};
    if (host_was_interrupted() || bks_target_refresh(s->target, &error) != BKS_OK) {
        progress_clear();
        cli_warn("stopped after %" PRIu64 " of %" PRIu64 " samples: %s", taken, samples.value,
                 error.message);
        return false;
    }
    if (s->symbolizer)
        bks_symbolizer_retarget(s->symbolizer, s->target);
    return true;
}

static int take_samples(session *s) {
    uint64_t due = host_milliseconds();
    if (samples.value > 1)
        host_catch_interrupt();
    size_t seen = take_sample(s, true);
    for (uint64_t taken = 1; taken < samples.value && take_next_snapshot(s, &due, taken); taken++) {
        seen += take_sample(s, false);
        progress_report(NULL, "sampling", taken + 1, samples.value);
    }
    if (folded)
        print(s, NULL);
    progress_clear();
    warnings_print(s->target, s->symbolizer);
    /* Nothing has gone wrong, so a script is not told. */
    if (s->met_nameless_code && host_is_terminal(stderr))
        (void)fputs(
            "backstair: frames with no name or module are in code that its JIT has not listed;\n"
            "  many can write a perf map, as with node --perf-basic-prof or jcmd PID "
            "Compiler.perfmap\n",
            stderr);
    if (seen || !CLI_COUNT(threads))
        return EXIT_DONE;
    return cli_fail("no thread has the ID or name \"%s\"", CLI_ITEMS(threads)[0]);
}

static int run(char **operands) {
    if (samples.value > 1 && !open_is_pid(operands[0]) && !bks_is_guest_name(operands[0]))
        return cli_usage_error("--samples needs a running process or guest, not a file");
    if (interval.given && !samples.given)
        return cli_usage_error("--interval needs --samples");
    session s = {0};
    int status = open_target(
        operands[0], BKS_OPEN_STACKS_ONLY | (no_disturb ? BKS_OPEN_NO_DISTURB : 0U), &s.target);
    if (status == EXIT_DONE)
        status = create_symbolizer(&s, &s.symbolizer);
    if (status == EXIT_DONE && kernel_wants_user)
        status = create_symbolizer(&s, &s.user_symbolizer);
    if (status == EXIT_DONE)
        status = take_samples(&s);
    bks_symbolizer_destroy(s.user_symbolizer);
    bks_symbolizer_destroy(s.symbolizer);
    bks_target_destroy(s.target);
    return status;
}

const cli_command stack_command = {
    .name = "stack",
    .operands = "PID | FILE",
    .summary = "Print every thread's stack, from a process, core, minidump or kernel dump",
    .examples = "  backstair stack 4242 --group\n"
                "  backstair stack core.4242 --search ./symbols --json\n"
                "  backstair stack qmp:guest.sock --state blocked --user\n"
                "  backstair stack 4242 --samples 20 --interval 500 --folded\n",
    .flags = CLI_JSON | CLI_OPENS | CLI_KERNEL,
    .options = options,
    .run = run};
