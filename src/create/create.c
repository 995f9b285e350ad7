/* Chooses a JIT's backing and publishers from its options and the environment. */
#include "base/sized.h"
#include "dll/arena.h"
#include "jit/diagnostics.h"
#include "jit/jit.h"
#include "jit/sites.h"
#include "os/environment.h"
#include "publish/publishers.h"
#include "shared_object/arena.h"

static const struct choice {
    unsigned flag;
    const char *variable;
    const bks_publisher *publisher;
} choices[] = {
    {BKS_PUBLISH_UNWINDER, "BACKSTAIR_UNWINDER", &bks_unwinder_publisher},
    {BKS_PUBLISH_GDB, "BACKSTAIR_GDB", &bks_gdb_publisher},
    {BKS_PUBLISH_PERF_MAP, "BACKSTAIR_PERF_MAP", &bks_perf_map_publisher},
    {BKS_PUBLISH_JITDUMP, "BACKSTAIR_JITDUMP", &bks_jitdump_publisher},
    {BKS_PUBLISH_KEEP_FILES, "BACKSTAIR_KEEP_FILES", NULL},
};

static bool is_wanted(const bks_jit_options *options, const struct choice *choice) {
    const char *value = bks_os_environment(choice->variable);
    if (value && (!strcmp(value, "0") || !strcmp(value, "1")))
        return *value == '1';
    if (value && *value)
        bks_diagnose(options, "%s is neither 0 nor 1, and is ignored", choice->variable);
    return (options->publish | BKS_PUBLISH_UNWINDER) & ~options->suppress & choice->flag;
}

/* Leaves in `options->publish` the ones that are on. */
static size_t choose_publishers(bks_jit_options *options, const bks_publisher **chosen) {
    size_t count = 0;
    unsigned flags = 0;
    chosen[count++] = &bks_stack_map_publisher;
    for (const struct choice *choice = choices; choice < choices + BKS_COUNT(choices); choice++) {
        if ((choice->publisher && !choice->publisher->add) || !is_wanted(options, choice))
            continue;
        if (choice->publisher)
            chosen[count++] = choice->publisher;
        flags |= choice->flag;
    }
    options->publish = flags;
    return count;
}

static void choose_backing(bks_jit_options *options) {
    static const char *const names[] = {[BKS_BACKING_DUAL] = "dual",
                                        [BKS_BACKING_PAGES] = "pages",
                                        [BKS_BACKING_DLL] = "dll",
                                        [BKS_BACKING_SHARED_OBJECT] = "shared-object"};
    const char *value = bks_os_environment("BACKSTAIR_BACKING");
    if (!value || !*value)
        return;
    for (size_t i = 0; i < BKS_COUNT(names); i++) {
        if (!strcmp(value, names[i])) {
            options->backing = (bks_backing)i;
            return;
        }
    }
    bks_diagnose(options,
                 "BACKSTAIR_BACKING is not dual, pages, dll or shared-object, and is ignored");
}

static bks_status create_arena(bks_jit_options *options, bks_arena **arena, bks_error *error) {
    choose_backing(options);
    if (options->backing == BKS_BACKING_SHARED_OBJECT)
        return bks_shared_object_arena_create(options, arena, error);
    if (options->backing == BKS_BACKING_DLL)
        return bks_dll_arena_create(options, arena, error);
    if (options->backing != BKS_BACKING_DUAL && options->backing != BKS_BACKING_PAGES)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown backing %d", (int)options->backing);
    return bks_arena_create(options->backing, options->publish, arena, error);
}

static bks_status assemble(bks_jit_options *options, bks_jit **jit, bks_error *error) {
    const bks_publisher *publishers[BKS_COUNT(choices) + 1];
    size_t count = choose_publishers(options, publishers);
    bks_arena *arena;
    BKS_TRY(create_arena(options, &arena, error));
    return bks_jit_assemble(options, arena, publishers, count, jit, error);
}

bks_status bks_jit_create(const bks_jit_options *options, bks_jit **jit, bks_error *error) {
    bks_jit_options ours;
    BKS_TRY(BKS_IMPORT(bks_jit_options, diagnostic_context, &ours, options, error));
    unsigned unknown = ours.publish;
    for (size_t i = 0; i < BKS_COUNT(choices); i++)
        unknown &= ~choices[i].flag;
    if (unknown)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown publishers 0x%x", unknown);
    if (!bks_diagnostics_open(&ours))
        return bks_fail_no_memory(error);
    bks_status status = assemble(&ours, jit, error);
    if (status == BKS_OK)
        bks_diagnostics_deliver(&ours);
    else
        bks_diagnostics_close(&ours);
    return status;
}
