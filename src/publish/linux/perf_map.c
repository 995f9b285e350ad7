/* /tmp/perf-PID.map: a line of "START SIZE NAME" for each function. */
#include "publish/contents.h"
#include "publish/linux/perf_file.h"
#include "publish/publishers.h"

static void describe(const bks_jit_options *options, const bks_registry_region *record,
                     bks_writer *out) {
    (void)options;
    const bks_contents contents = bks_contents_of(record);
    for (size_t i = 0; i < contents.function_count; i++) {
        const bks_named_code function = bks_contents_function(&contents, i);
        char range[sizeof "0123456789abcdef 01234567 "];
        (void)snprintf(range, sizeof range, "%" PRIx64 " %" PRIx32 " ", function.start,
                       (uint32_t)(function.end - function.start));
        bks_write_printable(out, range);
        bks_write_printable(out, function.name);
        bks_write_u8(out, '\n');
    }
}

static bks_status open_map(const bks_jit_options *options, void **state, bks_error *error) {
    static bks_perf_file file = {
        .flag = BKS_PUBLISH_PERF_MAP, .prefix = "perf-", .suffix = ".map", .describe = describe};
    return bks_perf_file_open(&file, "/tmp", options, state, error); /* perf looks nowhere else */
}

const bks_publisher bks_perf_map_publisher =
    BKS_PERF_FILE_PUBLISHER(BKS_PUBLISH_PERF_MAP, open_map);
