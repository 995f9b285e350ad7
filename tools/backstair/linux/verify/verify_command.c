/* backstair verify: is every unwind table right at every instruction that the program runs? */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "cli.h"
#include "tracer.h"

static const char *only;

static int report(const judge *checker, const scope *watched, int wait_status) {
    size_t wrong = findings_report(&checker->findings);
    if (checker->inside_traces)
        (void)printf("%" PRIu64 " traces taken with the program's own bks_backtrace\n",
                     checker->inside_traces);
    (void)printf("%" PRIu64 " instructions and %" PRIu64 " frames checked, %zu wrong %s\n",
                 checker->instructions, checker->frames, wrong, wrong == 1 ? "place" : "places");
    if (WIFSIGNALED(wait_status))
        cli_warn("the program was ended by a signal: %s", strsignal(WTERMSIG(wait_status)));
    else if (WEXITSTATUS(wait_status))
        cli_warn("the program exited with status %d", WEXITSTATUS(wait_status));
    if (only && !checker->instructions)
        return cli_fail("nothing was checked: the program %s code of \"%s\"",
                        watched->was_found ? "ran no" : "mapped no", only);
    return wrong ? EXIT_WRONG_FRAME : EXIT_DONE;
}

/* Stepping everything takes minutes, and looks like a hang. */
static void warn_of_late_option(char **operands) {
    for (char **word = operands + 1; *word; word++) {
        if (strcmp(*word, "--only") == 0 || strncmp(*word, "--only=", strlen("--only=")) == 0) {
            cli_warn("--only after the program is the program's argument, so all code is stepped, "
                     "which is slow; to choose the code, put it before the program");
            return;
        }
    }
}

static int run(char **operands) {
    if (!only)
        warn_of_late_option(operands);
    /* The process's mappings go by real paths. */
    char *path = only && strchr(only, '/') ? realpath(only, NULL) : NULL;
    scope watched = {.only = path ? path : only};
    judge checker = {0};
    int wait_status = 0;
    int status = tracer_run(operands, &watched, &checker, &wait_status)
                     ? report(&checker, &watched, wait_status)
                     : EXIT_BAD_INPUT;
    judge_close(&checker);
    findings_deinit(&checker.findings);
    bks_writer_deinit(&watched.ranges);
    free(path);
    return status;
}

static const cli_option options[] = {
    {"--only", "MODULE|jit", "check one module or the JIT code, and run the rest at full speed",
     cli_store_text, (void *)&only},
    {0}};

const cli_command verify_command = {
    .name = "verify",
    .operands = "-- PROGRAM [ARG]...",
    .summary = "Single-step a program and check the unwinder at every instruction",
    .examples = "  backstair verify --only jit -- ./my-runtime script.txt\n"
                "  backstair verify --only libcrypto.so.3 -- openssl sha256 file\n",
    .flags = CLI_RUNS_PROGRAM,
    .options = options,
    .run = run,
};
