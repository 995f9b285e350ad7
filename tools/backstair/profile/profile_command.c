/* backstair profile: where does a program spend its time? */
#include <errno.h>

#include "host.h"
#include "open.h"
#include "profile/output.h"
#include "profile/recording.h"
#include "profile/system.h"
#include "progress.h"
#include "warnings.h"

enum { HIGHEST_RATE = 100000, SMALLEST_STACK = 512, LARGEST_STACK = 65528 };

static const struct format {
    const char *ending;
    void (*write)(tally *t, const caption *about, FILE *out);
} formats[] = {{".folded", folded_write}, {".svg", svg_write}, {".pb.gz", pprof_write}};

static cli_list outputs;
static cli_number rate, stack_size = {LARGEST_STACK, false};
static uint64_t milliseconds = UINT64_MAX;
static bool names_only, by_thread, with_waiting;

static const struct format *format_of(const char *name) {
    size_t length = strlen(name);
    for (const struct format *format = formats; format < formats + BKS_COUNT(formats); format++) {
        size_t ending = strlen(format->ending);
        if (length >= ending && !strcmp(name + length - ending, format->ending))
            return format;
    }
    return NULL;
}

static const char *store_output(const char *name, void *destination) {
    if (!format_of(name))
        return "a name that ends in .folded, .svg or .pb.gz";
    return cli_store_list(name, destination);
}

static const char *store_rate(const char *number, void *destination) {
    bool is_valid = !cli_store_number(number, destination) && rate.value - 1 < HIGHEST_RATE;
    return is_valid ? NULL : "a number from 1 to 100000";
}

static const char *store_stack_size(const char *number, void *destination) {
    bool is_valid = !cli_store_number(number, destination) && stack_size.value >= SMALLEST_STACK &&
                    stack_size.value <= LARGEST_STACK;
    return is_valid ? NULL : "a number from 512 to 65528";
}

static const char *store_duration(const char *number, void *destination) {
    char *end;
    double seconds = strtod(number, &end);
    if (*end || !(seconds >= 0.001 && seconds <= 1e9))
        return "a number of seconds above 0";
    *(uint64_t *)destination = (uint64_t)(seconds * 1000);
    return NULL;
}

/* The first four are for what runs. */
static const cli_option options[] = {
    {"--rate", "HZ", "samples in a second of each thread's CPU time (1000)", store_rate, &rate},
    {"--duration", "SECONDS", "stop after this long, and end a program that was started",
     store_duration, &milliseconds},
    {"--waiting", NULL, "count the time that threads wait too", cli_store_flag, &with_waiting},
    {"--stack-size", "BYTES", "copy at most this much of each stack (65528)", store_stack_size,
     &stack_size},
    {"--output", "FILE", "write FILE, which ends in .folded, .svg or .pb.gz; may be repeated",
     store_output, &outputs},
    {"-o", "FILE", "the same", store_output, &outputs},
    {"--by-thread", NULL, "put each thread's name at the root of its stacks", cli_store_flag,
     &by_thread},
    {"--no-lines", NULL, "names alone; no files, lines or inlined calls", cli_store_flag,
     &names_only},
    {"--search", "DIR",
     "a folder of binaries, debug files, perf maps and jitdumps; may be repeated", cli_store_list,
     &open_search},
    {"--sysroot", "DIR", "put this before the paths that a recording names", cli_store_text,
     (void *)&open_sysroot},
    {0}};

static bool is_recording(char **operands) { return !cli_has_program && !open_is_pid(operands[0]); }

static int read_recording(tally *t, const char *path) {
    if (host_is_folder(path))
        return cli_fail("%s is a folder; if perf record --threads made it, record without that",
                        path);
    FILE *stream;
    bks_error error;
    bks_status status = host_open_input(path, &stream, &error);
    const char *problem = status == BKS_OK ? recording_read(t, stream) : error.message;
    if (stream && stream != stdin)
        (void)fclose(stream);
    progress_clear();
    return problem ? cli_fail("%s: %s", path, problem) : EXIT_DONE;
}

static int collect(tally *t, char **operands) {
    host_request request = {.program = cli_has_program ? operands : NULL,
                            .rate = rate.value,
                            .milliseconds = milliseconds,
                            .stack_size = (uint32_t)bks_align_down(stack_size.value, 8),
                            .keeps_stdout = !CLI_COUNT(outputs)};
    if (is_recording(operands))
        return read_recording(t, operands[0]);
    if (!cli_has_program &&
        (!cli_parse_number(operands[0], &request.pid) || request.pid - 1 >= INT32_MAX))
        return cli_fail("no such process: %s", operands[0]);
    t->weighs_time = true;
    return host_sample(t, &request);
}

static const atom *subject_of(tally *t, char **operands) {
    bks_writer words = {0};
    if (!cli_has_program && open_is_pid(operands[0]))
        bks_write_bytes(&words, "process ", strlen("process "));
    for (char **word = operands; *word; word++) {
        bks_write_bytes(&words, *word, strlen(*word));
        bks_write_u8(&words, word[1] ? ' ' : 0);
    }
    const atom *subject = tally_text(t, cli_allocated(words.failed ? NULL : words.data));
    bks_writer_deinit(&words);
    return subject;
}

static void summarize(tally *t, char *summary, size_t size) {
    const tally_totals totals = tally_finish(t);
    uint64_t count = totals.whole + totals.guessed + totals.cut + t->lost;
    double share = count ? 100.0 / (double)count : 0;
    (void)snprintf(
        summary, size, "%" PRIu64 " %s: %.1f%% whole, %.1f%% guessed, %.1f%% cut, %.1f%% lost",
        count, count == 1 ? "sample" : "samples", share * (double)totals.whole,
        share * (double)totals.guessed, share * (double)totals.cut, share * (double)t->lost);
}

static int write_file(tally *t, const caption *about, const char *output) {
    FILE *out = host_open(output, "wb");
    if (!out)
        return cli_fail("cannot write %s: %s", output, strerror(errno));
    format_of(output)->write(t, about, out);
    bool has_failed = fflush(out) || ferror(out);
    int cause = errno;
    bool is_regular = host_describe(out).is_regular;
    if (!fclose(out) && !has_failed)
        return EXIT_DONE;
    int status = cli_fail("cannot write %s: %s", output, strerror(has_failed ? cause : errno));
    /* A part of the folded stacks would pass for a profile. */
    if (is_regular)
        host_remove(output);
    return status;
}

/* A file that fails does not cost the others. */
static int write_profile(tally *t, const caption *about) {
    if (!CLI_COUNT(outputs)) {
        folded_write(t, about, stdout);
        (void)fflush(stdout);
        cli_check_output();
    }
    int status = EXIT_DONE;
    for (size_t i = 0; i < CLI_COUNT(outputs); i++)
        if (write_file(t, about, CLI_ITEMS(outputs)[i]) != EXIT_DONE)
            status = EXIT_BAD_INPUT;
    return status;
}

static void print_warnings(const tally *t) {
    cli_list all = {0};
    const char *warning;
    for (size_t i = 0; (warning = bks_warning_at(&t->warnings, i)); i++)
        (void)cli_store_list(warning, &all);
    warnings_print_list(all);
}

static int finish(tally *t, char **operands) {
    char summary[128];
    summarize(t, summary, sizeof summary);
    if (!t->stacks.size && !t->lost && !is_recording(operands))
        bks_warn(&t->warnings, "no sample was taken: the process hardly ran (--waiting counts the "
                               "rest of its time), or is setuid or unreadable");
    if (host_met_truncation())
        bks_warn(&t->warnings, "a file was truncated while it was being read, so samples may be "
                               "cut or lack names");
    progress_clear();
    int status = write_profile(t, &(caption){subject_of(t, operands), summary});
    print_warnings(t);
    (void)fprintf(stderr, "backstair: %s\n", summary);
    return status;
}

/* So that no run is wasted. An earlier profile stays until there is a new one. */
static int check_output(const char *output) {
    FILE *file = host_open(output, "r+b");
    bool is_new = !file && errno == ENOENT;
    if (!file)
        file = host_open(output, "ab");
    if (!file)
        return cli_fail("cannot write %s: %s", output, strerror(errno));
    (void)fclose(file);
    if (is_new)
        host_remove(output);
    return EXIT_DONE;
}

static int run(char **operands) {
    const cli_option for_running[] = {options[0], options[1], options[2], options[3], {0}};
    const char *misplaced = cli_first_given(for_running);
    if (misplaced && is_recording(operands))
        return cli_usage_error("%s is for a process or a program, not a recording", misplaced);
    for (size_t i = 0; i < CLI_COUNT(outputs); i++)
        if (check_output(CLI_ITEMS(outputs)[i]) != EXIT_DONE)
            return EXIT_BAD_INPUT;
    tally t = {.has_lines = !names_only, .splits_threads = by_thread, .has_waits = with_waiting};
    tally_init(&t);
    open_check_folders();
    host_survive_truncation();
    int status = collect(&t, operands);
    if (status == EXIT_DONE)
        status = finish(&t, operands);
    tally_deinit(&t);
    return status;
}

const cli_command profile_command = {
    .name = "profile",
    .operands = "PID | FILE | -- PROGRAM [ARG]...",
    .summary = "Profile a process, a program or a perf.data recording, through any JIT",
    .examples = "  backstair profile -o graph.svg -- ./my-runtime script.txt\n"
                "  backstair profile 4242 -o cpu.pb.gz\n"
                "  backstair profile perf.data --by-thread\n",
    .flags = CLI_MAY_RUN_PROGRAM,
    .options = options,
    .run = run};
