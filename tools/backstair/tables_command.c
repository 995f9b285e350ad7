/* backstair tables: the unwind rows of an ELF or PE file. */
#include <backstair/tables.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/scratch.h"
#include "json.h"

enum { MOST_REPORTED = 10, LONGEST_SHOWN_EXPRESSION = 64 };

static cli_number at;
static bool derives;

typedef struct label {
    char text[32 + 3 * LONGEST_SHOWN_EXPRESSION];
} label;

BKS_PRINTF(2, 3) static void append(label *to, const char *format, ...) {
    size_t used = strlen(to->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
    va_end(arguments);
}

static const char *register_name(bks_arch arch, int32_t number) {
    const char *name = bks_register_name(arch, number);
    return name ? name : "?";
}

/* Brackets stand for the memory at an address. */
static label rule_label(bks_arch arch, const bks_table_rule *rule) {
    label made = {""};
    append(&made, "%s", rule->is_address ? "[" : "");
    if (rule->kind == BKS_TABLE_RULE_CFA || rule->kind == BKS_TABLE_RULE_REGISTER) {
        append(&made, "%s%+" PRId32,
               rule->kind == BKS_TABLE_RULE_CFA ? "cfa" : register_name(arch, rule->source),
               rule->offset);
    } else if (rule->kind == BKS_TABLE_RULE_EXPRESSION) {
        append(&made, "expr(");
        for (size_t i = 0; i < rule->expression_size && i < LONGEST_SHOWN_EXPRESSION; i++)
            append(&made, "%s%02x", i ? " " : "", rule->expression[i]);
        append(&made, "%s)", rule->expression_size > LONGEST_SHOWN_EXPRESSION ? " ..." : "");
    } else {
        append(&made, "%s", rule->kind == BKS_TABLE_RULE_SAME ? "same" : "undefined");
    }
    append(&made, "%s", rule->is_address ? "]" : "");
    return made;
}

static void show_records(const char *lines) {
    if (cli_json)
        json_begin_array("records");
    for (size_t length; *lines; lines += length + 1) {
        length = strcspn(lines, "\n");
        char *line = cli_allocated(bks_copy_text(lines, length));
        if (cli_json)
            json_string(NULL, line);
        else
            printf("    %s\n", line);
        free(line);
    }
    if (cli_json)
        json_end_array();
}

static label cfa_label(bks_arch arch, const bks_table_row *row) {
    label made = rule_label(arch, &row->cfa);
    if (row->cfa_addend)
        append(&made, "%+" PRId32, row->cfa_addend);
    return made;
}

static void begin_entry(const bks_table_row *row) {
    if (!cli_json) {
        printf("0x%" PRIx64 "-0x%" PRIx64 "  %s\n", row->entry_start, row->entry_end, row->table);
    } else {
        json_begin_object(NULL);
        json_address("start", row->entry_start);
        json_address("end", row->entry_end);
        json_string("table", row->table);
    }
    if (row->records)
        show_records(row->records);
    if (cli_json)
        json_begin_array("rows");
}

static void end_entry(void) {
    if (cli_json) {
        json_end_array();
        json_end_object();
    }
}

static void write_row(bks_arch arch, const bks_table_row *row) {
    json_begin_object(NULL);
    json_address("start", row->start);
    json_address("end", row->end);
    json_string("cfa", cfa_label(arch, row).text);
    json_begin_object("registers");
    for (const bks_table_rule *rule = row->rules; rule < row->rules + row->rule_count; rule++)
        json_string(register_name(arch, rule->number), rule_label(arch, rule).text);
    json_end_object();
    if (row->flags & BKS_TABLE_ROW_INTERRUPTED)
        json_bool("interrupted", true);
    if (row->flags & BKS_TABLE_ROW_SIGNED)
        json_bool("signed", true);
    json_end_object();
}

static void print_row(bks_arch arch, const bks_table_row *row) {
    static uint64_t last_end;
    if (derives && last_end > row->entry_start && last_end < row->start)
        printf("  0x%" PRIx64 "  unknown\n", last_end);
    last_end = row->end;
    printf("  0x%" PRIx64 "  cfa=%-8s", row->start, cfa_label(arch, row).text);
    for (const bks_table_rule *rule = row->rules; rule < row->rules + row->rule_count; rule++)
        printf(" %s=%s", register_name(arch, rule->number), rule_label(arch, rule).text);
    printf("%s%s\n", row->flags & BKS_TABLE_ROW_INTERRUPTED ? " interrupted" : "",
           row->flags & BKS_TABLE_ROW_SIGNED ? " signed" : "");
}

static void show_row(bks_arch arch, const bks_table_row *row) {
    (cli_json ? write_row : print_row)(arch, row);
}

/* Shows what can be decoded, and fails if anything could not. */
static int show_all(bks_tables *tables, const char *path) {
    size_t failures = 0;
    bool in_entry = false;
    uint64_t entry_start = 0;
    const bks_table_row *row;
    bks_error error;
    for (bks_status status; (status = bks_tables_next(tables, &row, &error)) != BKS_END;) {
        if (status != BKS_OK) {
            if (failures++ < MOST_REPORTED)
                (void)cli_fail("%s: %s", path, error.message);
            continue;
        }
        bool is_new = row->start == row->entry_start || row->entry_start != entry_start;
        if (in_entry && is_new)
            end_entry();
        if (!in_entry || is_new)
            begin_entry(row);
        entry_start = row->entry_start;
        in_entry = true;
        show_row(bks_tables_arch(tables), row);
    }
    if (in_entry)
        end_entry();
    else if (!cli_json && !failures)
        printf("no unwind table entries\n");
    if (failures > MOST_REPORTED)
        (void)cli_fail("%s: %zu more entries cannot be decoded", path, failures - MOST_REPORTED);
    return failures ? EXIT_BAD_INPUT : EXIT_DONE;
}

static int show(bks_tables *tables, const char *path) {
    const bks_table_row *row = NULL;
    bks_error error;
    if (at.given && bks_tables_find(tables, at.value, &row, &error) != BKS_OK)
        return cli_fail("%s: %s", path, error.message);
    if (cli_json) {
        json_begin_document();
        json_string("arch", bks_arch_name(bks_tables_arch(tables)));
        json_begin_array("functions");
    }
    int result = EXIT_DONE;
    if (row) {
        begin_entry(row);
        show_row(bks_tables_arch(tables), row);
        end_entry();
    } else {
        result = show_all(tables, path);
    }
    if (cli_json) {
        json_end_array();
        json_end_document();
    }
    return result;
}

static int run(char **operands) {
    bks_tables *tables;
    bks_error error;
    if ((derives ? bks_tables_open_derived : bks_tables_open)(operands[0], &tables, &error) !=
        BKS_OK)
        return cli_fail("%s", error.message);
    int result = show(tables, operands[0]);
    bks_tables_destroy(tables);
    return result;
}

static const cli_option options[] = {
    {"--at", "ADDRESS", "only the row at this link-time address or RVA", cli_store_number, &at},
    {"--derive", NULL, "take the rows from the machine code, not from the tables", cli_store_flag,
     &derives},
    {0}};

const cli_command tables_command = {.name = "tables",
                                    .operands = "FILE",
                                    .summary = "Print the unwind rows of an ELF or PE file",
                                    .examples =
                                        "  backstair tables /usr/lib/x86_64-linux-gnu/libc.so.6\n"
                                        "  backstair tables game.exe --at 0x140001234 --json\n",
                                    .flags = CLI_JSON,
                                    .options = options,
                                    .run = run};
