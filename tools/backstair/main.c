#include <string.h>

#include "cli.h"
#include "host.h"
#include "open.h"
#include "parts.h"

#define DECLARE(name) extern const cli_command name;
#define LIST(name) &(name),
EACH_COMMAND(DECLARE)
static const cli_command *const commands[] = {EACH_COMMAND(LIST) NULL};

static void print_overview(FILE *stream) {
    fputs("Usage: backstair COMMAND [OPTION]... OPERAND\n\n"
          "Stack traces through native and JIT code, from processes and dumps.\n\nCommands:\n",
          stream);
    for (const cli_command *const *command = commands; *command; command++)
        fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs("\nExamples:\n"
          "  backstair stack 4242\n"
          "  backstair stack core.4242 --json\n"
          "  backstair profile -o graph.svg -- ./my-runtime\n"
          "  backstair stackmap 4242 --id 7\n"
          "\n'backstair COMMAND --help' lists a command's options, with examples.\n"
          "'backstair --version' prints the version.\n\n"
          "Exit status: 0 done, 1 the input cannot be used, 2 wrong usage,\n"
          "3 verify found a wrong frame.\n",
          stream);
}

static int run_command(const char *name, char **arguments) {
    for (const cli_command *const *command = commands; *command; command++)
        if (strcmp(name, (*command)->name) == 0)
            return cli_run(*command, arguments);
    if (open_is_pid(name))
        return cli_usage_error("a command comes first, as in: backstair stack %s", name);
    return cli_usage_error("there is no command \"%s\"", name);
}

static int dispatch(char **arguments) {
    const char *word = arguments[0];
    if (!word) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(word, "help") == 0 && arguments[1] && arguments[1][0] != '-')
        return run_command(arguments[1], (char *[]){"--help", NULL});
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(word, "--version") == 0) {
        puts("backstair " BKS_VERSION);
        return EXIT_DONE;
    }
    return run_command(word, arguments + 1);
}

int main(int count, char **arguments) {
    static char buffer[1 << 16];
    if (count < 1)
        return EXIT_USAGE;
    arguments = host_start(arguments);
    if (!host_is_terminal(stdout))
        setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    int status = dispatch(arguments + 1);
    (void)fflush(stdout);
    cli_check_output();
    return status;
}
