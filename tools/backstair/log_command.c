#include <stdlib.h>
#include <string.h>

#include "base/scratch.h"
#include "json.h"
#include "kernel_options.h"
#include "open.h"
#include "text.h"
#include "warnings.h"

enum { NS_PER_US = 1000, US_PER_SECOND = 1000000 };

static void print_json(const bks_log_record *record) {
    json_begin_object(NULL);
    json_unsigned("time_us", record->time_ns / NS_PER_US);
    json_unsigned("level", record->level);
    json_unsigned("facility", record->facility);
    json_string("text", record->text);
    json_end_object();
}

/* As dmesg does, it keeps tabs and gives each line of a record the time. */
static void print_text(const bks_log_record *record) {
    uint64_t time = record->time_ns / NS_PER_US;
    char *copy = cli_allocated(bks_copy_text(record->text, strlen(record->text)));
    char separator = '\n';
    for (char *part = copy; separator; part += strlen(part) + 1) {
        if (separator == '\n')
            printf("[%5" PRIu64 ".%06" PRIu64 "] ", time / US_PER_SECOND, time % US_PER_SECOND);
        size_t length = strcspn(part, "\t\n");
        separator = part[length];
        part[length] = 0;
        text_print(stdout, part);
        putchar(separator ? separator : '\n');
    }
    free(copy);
}

static int print_log(bks_target *target, const char *operand) {
    bks_log_record record = {.size = sizeof record};
    bks_error error;
    bks_status status = bks_target_log(target, 0, &record, &error);
    if (status == BKS_END) {
        open_print_warnings(target);
        return cli_fail("%s: no record of the log can be read", operand);
    }
    if (status != BKS_OK)
        return cli_fail("%s: %s", operand, error.message);
    if (cli_json) {
        json_begin_document();
        open_describe_json(target);
        json_begin_array("records");
    }
    for (size_t i = 0; (status = bks_target_log(target, i, &record, &error)) == BKS_OK; i++)
        (cli_json ? print_json : print_text)(&record);
    if (cli_json) {
        json_end_array();
        warnings_print_json(target, NULL);
        json_end_document();
    }
    open_print_warnings(target);
    return status == BKS_END ? EXIT_DONE : cli_fail("%s: %s", operand, error.message);
}

static int run(char **operands) {
    if (open_is_pid(operands[0]))
        return cli_usage_error("a process has no kernel log; write ./%s for a file", operands[0]);
    kernel_wants_log_only = true;
    bks_target *target;
    int status = open_target(operands[0], 0, &target);
    if (status != EXIT_DONE)
        return status;
    status = print_log(target, operands[0]);
    bks_target_destroy(target);
    return status;
}

const cli_command log_command = {.name = "log",
                                 .operands = "KERNEL",
                                 .summary = "Print the log of a kernel, as its dmesg would",
                                 .examples = "  backstair log vmcore | tail -50\n"
                                             "  backstair log vmcore --json\n",
                                 .flags = CLI_JSON,
                                 .options = kernel_log_options,
                                 .run = run};
