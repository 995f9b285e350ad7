#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "hints.h"
#include "kernel_options.h"
#include "open.h"
#include "text.h"

bool cli_json, cli_has_program;
static const cli_command *running;
static cli_list given; /* the options' names */

BKS_PRINTF(2, 0) static void report(const char *prefix, const char *format, va_list arguments) {
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    fflush(stdout);
    fprintf(stderr, "backstair: %s", prefix);
    text_print(stderr, message);
    fprintf(stderr, "%s\n", hint_for(message));
}

int cli_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report("", format, arguments);
    va_end(arguments);
    return EXIT_BAD_INPUT;
}

int cli_usage_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report("", format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try 'backstair %s%s--help'.\n", running ? running->name : "",
            running ? " " : "");
    return EXIT_USAGE;
}

void cli_warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report("warning: ", format, arguments);
    va_end(arguments);
}

void cli_check_output(void) {
    if (ferror(stdout))
        exit(cli_fail("cannot write the output: %s", strerror(errno)));
}

void *cli_allocated(void *memory) {
    if (!memory)
        exit(cli_fail("out of memory"));
    return memory;
}

void *cli_resize(void *memory, size_t count, size_t size) {
    return cli_allocated(count < SIZE_MAX / size ? realloc(memory, bks_max(count * size, 1))
                                                 : NULL);
}

void *cli_append(bks_writer *array, size_t item_size) {
    return cli_allocated(bks_write_zeros(array, item_size));
}

bool cli_parse_number(const char *text, uint64_t *value) {
    bool hexadecimal = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    char *end;
    errno = 0;
    *value = strtoull(text, &end, hexadecimal ? 16 : 10);
    return isdigit((unsigned char)text[0]) && !*end && !errno;
}

const char *cli_store_flag(const char *text, void *destination) {
    (void)text;
    *(bool *)destination = true;
    return NULL;
}

const char *cli_store_text(const char *text, void *destination) {
    *(const char **)destination = text;
    return NULL;
}

const char *cli_store_number(const char *text, void *destination) {
    cli_number *number = destination;
    number->given = true;
    return cli_parse_number(text, &number->value) ? NULL : "a number";
}

const char *cli_store_list(const char *text, void *destination) {
    *(const char **)cli_append(destination, sizeof text) = text;
    return NULL;
}

/* The command's tables of options, some of them empty, and then NULL. */
static const cli_option *table_at(const cli_command *command, size_t index) {
    static const cli_option none[] = {{0}};
    static const cli_option json[] = {{"--json", NULL, "print JSON", cli_store_flag, &cli_json},
                                      {0}};
    if (index == 0)
        return command->flags & CLI_JSON ? json : none;
    if (index == 1)
        return command->options ? command->options : none;
    if (index == 2)
        return command->flags & CLI_OPENS ? open_options : none;
#ifdef HAVE_KERNEL
    if (index == 3 && (command->flags & CLI_KERNEL))
        return kernel_options;
#endif
    return NULL;
}

static const cli_option *find_option(const cli_command *command, const char *name, size_t length) {
    const cli_option *option;
    for (size_t i = 0; (option = table_at(command, i)); i++)
        for (; option->name; option++)
            if (strlen(option->name) == length && memcmp(option->name, name, length) == 0)
                return option;
    return NULL;
}

bool cli_takes(const char *name) { return running && find_option(running, name, strlen(name)); }

/* The scripts in tools/completion read this. Two spaces end an option's spelling, and a value that
 * lists lower-case words between bars offers them as choices. */
static int print_help(const cli_command *command) {
    enum { HELP_COLUMN = 22 };
    printf("Usage: backstair %s [OPTION]... %s\n\n%s.\n\nOptions:\n", command->name,
           command->operands, command->summary);
    const cli_option *option;
    for (size_t i = 0; (option = table_at(command, i)); i++) {
        for (; option->name; option++) {
            int width = printf("  %s%s%s", option->name, option->value ? " " : "",
                               option->value ? option->value : "");
            printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", option->help);
        }
    }
    printf("%-*s  print this help\n", HELP_COLUMN, "  --help");
    if (command->examples)
        printf("\nExamples:\n%s", command->examples);
    return EXIT_DONE;
}

/* For a stray word after an operand, which may be a program's argument. */
static const char *program_advice(const cli_command *command) {
    return command->flags & CLI_MAY_RUN_PROGRAM ? "; to run a program, put -- before it" : "";
}

/* Other tools take their operand as the value of this option. */
static const char *pid_advice(void) {
    for (size_t i = 0; i < CLI_COUNT(given); i++)
        if (strcmp(CLI_ITEMS(given)[i], "--pid") == 0)
            return "; --pid chooses within a kernel, so give a running process's pid without it";
    return "";
}

/* Moves *at to the last word that the option uses. */
static int take_option(const cli_command *command, char ***at, bool follows_operand) {
    const char *word = **at;
    size_t length = strcspn(word, "=");
    const cli_option *option = find_option(command, word, length);
    if (!option)
        return cli_usage_error("%s has no option %.*s%s", command->name, (int)length, word,
                               follows_operand ? program_advice(command) : "");
    const char *value = word[length] ? word + length + 1 : NULL;
    if (value && !option->value)
        return cli_usage_error("%s takes no value", option->name);
    if (!value && option->value && !(value = *++*at))
        return cli_usage_error("%s needs a value: %s", option->name, option->value);
    (void)cli_store_list(option->name, &given);
    const char *expected = option->store(value, option->destination);
    if (expected)
        return cli_usage_error("%s takes %s, not \"%s\"", option->name, expected, value);
    return EXIT_DONE;
}

const char *cli_first_given(const cli_option *table) {
    for (size_t i = 0; i < CLI_COUNT(given); i++)
        for (const cli_option *option = table; option && option->name; option++)
            if (option->name == CLI_ITEMS(given)[i])
                return option->name;
    return NULL;
}

int cli_run(const cli_command *command, char **arguments) {
    running = command;
    size_t count = 0;
    bool options_ended = false;
    for (char **at = arguments; *at; at++) {
        if (options_ended || (*at)[0] != '-' || !(*at)[1]) {
            arguments[count++] = *at;
            options_ended |= (command->flags & CLI_RUNS_PROGRAM) != 0;
        } else if (strcmp(*at, "--") == 0) {
            options_ended = true;
            cli_has_program = !count && (command->flags & CLI_MAY_RUN_PROGRAM);
        } else if (strcmp(*at, "--help") == 0 || strcmp(*at, "-h") == 0) {
            return print_help(command);
        } else if (take_option(command, &at, count > 0) != EXIT_DONE) {
            return EXIT_USAGE;
        }
    }
    arguments[count] = NULL;
    if (count == 0)
        return cli_usage_error("%s needs %s%s", command->name, command->operands, pid_advice());
    if (count > 1 && !(command->flags & CLI_RUNS_PROGRAM) && !cli_has_program)
        return cli_usage_error("%s takes one %s, so \"%s\" is one too many%s", command->name,
                               command->operands, arguments[1], program_advice(command));
    return command->run(arguments);
}
