/* backstair stackmap: the records of a process, a dump or a file. */
#include <backstair/stackmap.h>
#include <string.h>
#ifdef HAVE_LIBDW
#include <backstair/libdw.h>
#endif

#include "arch/cpu.h"
#include "image/dump_kind.h"
#include "json.h"
#include "kernel_options.h"
#include "open.h"
#include "os/file.h"
#include "text.h"

typedef struct listing {
    bks_stack_map *map;
    bks_target *target; /* or NULL for a file */
} listing;

static cli_number only_id;
static bks_arch raw_arch;

static const char *const kind_names[] = {[BKS_LOCATION_REGISTER] = "register",
                                         [BKS_LOCATION_DIRECT] = "direct",
                                         [BKS_LOCATION_INDIRECT] = "indirect",
                                         [BKS_LOCATION_CONSTANT] = "constant"};

typedef struct label {
    char text[24];
} label;

static label register_label(const listing *list, const bks_location *location) {
    label made;
    const char *name = bks_register_name(bks_stack_map_arch(list->map), location->number);
    if (name)
        (void)snprintf(made.text, sizeof made.text, "%s", name);
    else
        (void)snprintf(made.text, sizeof made.text, "dwarf%u", location->number);
    return made;
}

/* It lasts until the next call. */
static const char *function_name(const bks_site *site) {
    const char *name = site->function->name;
#ifdef HAVE_LIBDW
    static char plain[4096];
    if (name && bks_libdw_demangle(name, plain, sizeof plain))
        return plain;
#endif
    return name;
}

static void write_location(const listing *list, const bks_location *location) {
    json_begin_object(NULL);
    json_string("kind", kind_names[location->kind]);
    json_unsigned("size", location->size);
    if (location->kind == BKS_LOCATION_CONSTANT) {
        label value;
        (void)snprintf(value.text, sizeof value.text, "%" PRId64, location->value);
        json_string("value", value.text);
    } else {
        json_string("register", register_label(list, location).text);
    }
    if (location->kind == BKS_LOCATION_DIRECT || location->kind == BKS_LOCATION_INDIRECT)
        json_signed("offset", location->offset);
    else if (location->offset)
        json_signed("bit_offset", location->offset);
    json_end_object();
}

static void write_site(const listing *list, const bks_site *site) {
    bks_location location;
    json_begin_object(NULL);
    json_decimal("id", site->id);
    json_string("function", function_name(site));
    json_unsigned("offset", site->offset);
    if (site->function->address)
        json_address("address", site->address);
    if (site->function->stack_size != BKS_STACK_SIZE_DYNAMIC)
        json_unsigned("stack_size", site->function->stack_size);
    json_begin_array("locations");
    for (size_t i = 0; bks_site_location(site, i, &location) == BKS_OK; i++)
        write_location(list, &location);
    json_end_array();
    json_begin_array("live_outs");
    for (size_t i = 0; bks_site_live_out(site, i, &location) == BKS_OK; i++) {
        json_begin_object(NULL);
        json_string("register", register_label(list, &location).text);
        json_unsigned("size", location.size);
        json_end_object();
    }
    json_end_array();
    json_end_object();
}

static void print_location(const listing *list, size_t index, const bks_location *location) {
    label name = register_label(list, location);
    printf("  %3zu  %-8s  %2u bytes  ", index, kind_names[location->kind], location->size);
    if (location->kind == BKS_LOCATION_CONSTANT)
        printf("%" PRId64 "\n", location->value);
    else if (location->kind == BKS_LOCATION_DIRECT)
        printf("%s%+" PRId32 "\n", name.text, location->offset);
    else if (location->kind == BKS_LOCATION_INDIRECT)
        printf("[%s%+" PRId32 "]\n", name.text, location->offset);
    else if (location->offset)
        printf("%s from bit %" PRId32 "\n", name.text, location->offset);
    else
        printf("%s\n", name.text);
}

static void print_site(const listing *list, const bks_site *site) {
    const bks_site_function *function = site->function;
    printf("id %" PRIu64 "  ", site->id);
    if (function->address)
        printf("0x%" PRIx64 "  ", site->address);
    (void)text_print(stdout, function->name ? function_name(site) : "??");
    printf("+%" PRIu32, site->offset);
    if (function->stack_size == BKS_STACK_SIZE_DYNAMIC)
        printf("  dynamic stack size\n");
    else
        printf("  stack size %" PRIu64 "\n", function->stack_size);
    bks_location location;
    for (size_t i = 0; bks_site_location(site, i, &location) == BKS_OK; i++)
        print_location(list, i, &location);
    for (size_t i = 0; bks_site_live_out(site, i, &location) == BKS_OK; i++)
        printf("%s%s (%u)%s", i ? ", " : "  live out: ", register_label(list, &location).text,
               location.size, i + 1 == site->live_out_count ? "\n" : "");
}

static size_t each_site(const listing *list, void (*show)(const listing *, const bks_site *)) {
    const bks_site *site = NULL;
    size_t count = 0;
    for (; list->map &&
           (site = only_id.given ? bks_stack_map_find_site(list->map, only_id.value, site)
                                 : bks_stack_map_site(list->map, count));
         count++)
        show(list, site);
    return count;
}

static void show_all(const listing *list) {
    if (cli_json) {
        json_begin_document();
        if (list->target)
            open_describe_json(list->target);
        json_begin_array("records");
        (void)each_site(list, write_site);
        json_end_array();
        json_end_document();
    } else if (!each_site(list, print_site)) {
        if (only_id.given)
            printf("no stack map record has id %" PRIu64 "\n", only_id.value);
        else
            printf("no stack map records\n");
    }
}

/* False for a pid, a pipe and a file that is plainly a dump. */
static bool may_be_object(const char *operand, bks_dump_kind *kind) {
    bks_span file;
    if (open_is_pid(operand) || !strcmp(operand, "-") ||
        bks_os_map_file(operand, &file, NULL) != BKS_OK)
        return false;
    *kind = bks_dump_kind_of(file);
    bks_os_unmap_file(file);
    return *kind == BKS_DUMP_UNMARKED || *kind == BKS_DUMP_OTHER_ELF;
}

static int open_dump(const char *operand, const bks_error *if_no_dump, listing *list) {
    int result = open_target_or_fail(operand, BKS_OPEN_NO_DISTURB, if_no_dump, &list->target);
    if (result != EXIT_DONE)
        return result;
    bks_error error;
    bks_status status = bks_stack_map_open_target(list->target, &list->map, &error);
    open_warn_if_kernel(list->target);
    open_print_warnings(list->target);
    return status == BKS_OK ? EXIT_DONE : cli_fail("%s: %s", operand, error.message);
}

static int open_listing(const char *operand, listing *list) {
    bks_dump_kind kind;
    if (kernel_process.given || !may_be_object(operand, &kind))
        return open_dump(operand, NULL, list);
    bks_error error;
    bks_status status = bks_stack_map_open_file(operand, raw_arch, &list->map, &error);
    if (status == BKS_ERROR_NOT_FOUND)
        cli_warn("%s", error.message);
    if (status == BKS_OK || status == BKS_ERROR_NOT_FOUND)
        return EXIT_DONE;
    /* A compressed dump, or raw RAM, shows what it is only when it is opened. */
    if (kind == BKS_DUMP_UNMARKED)
        return open_dump(operand, &error, list);
    return cli_fail("%s", error.message);
}

static int run(char **operands) {
    listing list = {0};
    int result = open_listing(operands[0], &list);
    if (result == EXIT_DONE)
        show_all(&list);
    bks_stack_map_destroy(list.map);
    open_close(list.target);
    return result;
}

static const char *store_arch(const char *text, void *destination) {
    for (bks_arch arch = 1; bks_cpu_for(arch, false); arch++) {
        if (bks_cpu_for(arch, false)->sites && strcmp(text, bks_arch_name(arch)) == 0) {
            *(bks_arch *)destination = arch;
            return NULL;
        }
    }
    return BKS_CPU_NAMES;
}

static const cli_option options[] = {
    {"--id", "N", "show only the records with this ID", cli_store_number, &only_id},
    {"--arch", BKS_CPU_NAMES, "the CPU of a raw section, if not this machine's", store_arch,
     &raw_arch},
    KERNEL_PROCESS_OPTION,
    {0},
};

const cli_command stackmap_command = {
    .name = "stackmap",
    .operands = "PID | FILE",
    .summary = "List LLVM stack map records and where their live values are",
    .examples = "  backstair stackmap 4242 --id 7\n  backstair stackmap module.o --json\n",
    .flags = CLI_JSON | CLI_OPENS,
    .options = options,
    .run = run,
};
