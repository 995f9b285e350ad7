#include <backstair/registry_format.h>
#include <string.h>

#include "json.h"
#include "open.h"
#include "text.h"

static const struct {
    bks_section_kind kind;
    const char *name;
} contents[] = {{BKS_SECTION_EH_FRAME, "eh_frame"},
                {BKS_SECTION_PDATA, "pdata"},
                {BKS_SECTION_STACK_MAP, "stack_map"},
                {BKS_SECTION_OBJECT, "object"}};

typedef struct region_record {
    bks_registry_region header;
    bks_section strings, functions;
} region_record;

/* The library has checked that the items lie within the record. */
static region_record read_record(const bks_module *region) {
    const bks_section *bytes = &region->sections[BKS_SECTION_REGION];
    const uint8_t *data = bytes->data;
    region_record record = {0};
    bks_registry_item item;
    memcpy(&record.header, data, sizeof record.header);
    for (uint64_t at = sizeof record.header; at + sizeof item <= bytes->size;) {
        memcpy(&item, data + at, sizeof item);
        bks_section payload = {0, item.size, data + at + sizeof item};
        if (item.kind == BKS_ITEM_STRINGS)
            record.strings = payload;
        else if (item.kind == BKS_ITEM_FUNCTIONS)
            record.functions = payload;
        at += sizeof item + (payload.size + 7) / 8 * 8;
    }
    return record;
}

static bool function_at(const region_record *record, size_t index, bks_registry_function *function,
                        const char **name) {
    if (index >= record->functions.size / sizeof *function)
        return false;
    memcpy(function, (const char *)record->functions.data + index * sizeof *function,
           sizeof *function);
    const char *strings = record->strings.data;
    bool is_named = function->name < record->strings.size &&
                    memchr(strings + function->name, 0, record->strings.size - function->name);
    *name = is_named ? strings + function->name : NULL;
    return true;
}

static bks_status print_json(void *context, const bks_module *region) {
    (void)context;
    region_record record = read_record(region);
    json_begin_object(NULL);
    json_decimal("id", record.header.id);
    json_string("name", region->name);
    json_address("start", region->start);
    json_address("end", region->end);
    json_unsigned("size", region->end - region->start);
    json_bool("frame_pointers", region->flags & BKS_MODULE_FRAME_POINTERS);
    json_begin_array("contents");
    for (size_t i = 0; i < BKS_COUNT(contents); i++)
        if (region->sections[contents[i].kind].size)
            json_string(NULL, contents[i].name);
    json_end_array();
    json_begin_array("functions");
    bks_registry_function function;
    const char *name;
    for (size_t i = 0; function_at(&record, i, &function, &name); i++) {
        json_begin_object(NULL);
        json_string("name", name);
        json_address("address", region->start + function.offset);
        json_unsigned("size", function.size);
        json_end_object();
    }
    json_end_array();
    json_end_object();
    return BKS_OK;
}

static bks_status print_text(void *context, const bks_module *region) {
    size_t *count = context;
    if (!(*count)++)
        printf("%-18s %8s  %s\n", "ADDRESS", "SIZE", "REGION OR FUNCTION");
    printf("0x%016" PRIx64 " %8" PRIu64 "  ", region->start, region->end - region->start);
    text_print(stdout, region->name ? region->name : "(unnamed)");
    for (size_t i = 0; i < BKS_COUNT(contents); i++)
        if (region->sections[contents[i].kind].size)
            printf(" [%s]", contents[i].name);
    puts(region->flags & BKS_MODULE_FRAME_POINTERS ? " [frame_pointers]" : "");

    region_record record = read_record(region);
    bks_registry_function function;
    const char *name;
    for (size_t i = 0; function_at(&record, i, &function, &name); i++) {
        printf("0x%016" PRIx64 " %8" PRIu32 "    ", region->start + function.offset, function.size);
        text_print(stdout, name ? name : "??");
        putchar('\n');
    }
    return BKS_OK;
}

static int run(char **operands) {
    bks_target *target;
    if (open_target(operands[0], 0, &target) != EXIT_DONE)
        return EXIT_BAD_INPUT;
    if (cli_json) {
        json_begin_document();
        open_describe_json(target);
        json_begin_array("regions");
    }
    size_t count = 0;
    bks_error error;
    bks_status status =
        bks_target_each_region(target, cli_json ? print_json : print_text, &count, &error);
    if (cli_json) {
        json_end_array();
        json_end_document();
    } else if (!count && status == BKS_OK) {
        puts("No JIT regions are registered with backstair.");
    }
    open_print_warnings(target);
    bks_target_destroy(target);
    return status == BKS_OK ? EXIT_DONE : cli_fail("%s", error.message);
}

const cli_command regions_command = {
    .name = "regions",
    .operands = "PID | FILE",
    .summary = "List the JIT regions of a process or dump, with their functions",
    .examples = "  backstair regions 4242\n"
                "  backstair regions core.4242 --json\n",
    .flags = CLI_JSON | CLI_OPENS,
    .run = run};
