#include <backstair/region.h>
#include <stdlib.h>

#include "json.h"
#include "kernel_options.h"
#include "open.h"
#include "text.h"

static const struct {
    bks_section_kind kind;
    const char *name;
} contents[] = {{BKS_SECTION_EH_FRAME, "eh_frame"},
                {BKS_SECTION_PDATA, "pdata"},
                {BKS_SECTION_STACK_MAP, "stack_map"},
                {BKS_SECTION_OBJECT, "object"}};

/* The caller frees the result. */
static bks_function *functions_of(const bks_module *region, size_t *count) {
    *count = bks_region_functions(region, NULL, 0);
    bks_function *functions = cli_resize(NULL, *count, sizeof *functions);
    (void)bks_region_functions(region, functions, *count);
    return functions;
}

static bks_status print_json(void *context, const bks_module *region) {
    (void)context;
    json_begin_object(NULL);
    json_decimal("id", bks_region_id(region));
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
    size_t function_count;
    bks_function *functions = functions_of(region, &function_count);
    for (size_t i = 0; i < function_count; i++) {
        json_begin_object(NULL);
        json_string("name", functions[i].name);
        json_address("address", region->start + functions[i].offset);
        json_unsigned("size", functions[i].size);
        json_end_object();
    }
    free(functions);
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

    size_t function_count;
    bks_function *functions = functions_of(region, &function_count);
    for (size_t i = 0; i < function_count; i++) {
        printf("0x%016" PRIx64 " %8" PRIu32 "    ", region->start + functions[i].offset,
               functions[i].size);
        text_print(stdout, functions[i].name ? functions[i].name : "??");
        putchar('\n');
    }
    free(functions);
    return BKS_OK;
}

static int run(char **operands) {
    bks_target *target;
    int result = open_target(operands[0], BKS_OPEN_NO_DISTURB, &target);
    if (result != EXIT_DONE)
        return result;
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
    open_warn_if_kernel(target);
    open_print_warnings(target);
    open_close(target);
    return status == BKS_OK ? EXIT_DONE : cli_fail("%s", error.message);
}

static const cli_option options[] = {KERNEL_PROCESS_OPTION, {0}};

const cli_command regions_command = {
    .name = "regions",
    .operands = "PID | FILE",
    .summary = "List the JIT regions of a process or dump, with their functions",
    .examples = "  backstair regions 4242\n"
                "  backstair regions core.4242 --json\n",
    .flags = CLI_JSON | CLI_OPENS,
    .options = options,
    .run = run};
