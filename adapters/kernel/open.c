/* Chooses among the kernels that a dump seems to hold. RAM keeps the VMCOREINFO of earlier boots
 * and of nested guests, and sometimes all the rest of them. */
#include <stdio.h>

#include "accessors.h"
#include "arch.h"
#include "vmcoreinfo.h"

enum { MAX_NOTES = 64, LARGEST_OPTIONS = 4096 };
/* The size of the options in their first release. */
enum { FIRST_OPTIONS = offsetof(bks_kernel_options, keep_context) + sizeof(void *) };

typedef struct contest {
    dump *dump;
    bks_kernel_options options;
    kernel *best;
    unsigned note_count, usable_count;
    bks_error refusal; /* the most telling one so far */
} contest;

/* The CPUs run the live kernel's code. Failing that, whatever came later overwrote parts of an
 * earlier kernel's lists. */
static uint64_t merit(const kernel *candidate) {
    bool is_running = false;
    for (size_t i = 0; i < candidate->cpus.count; i++)
        is_running |=
            code_at(candidate, candidate->cpus.items[i].registers.value[candidate->arch->pc]) !=
            NULL;
    return (is_running ? BIT(63) : 0) | (candidate->broken_lists ? 0 : BIT(62)) |
           candidate->tasks.count;
}

static bks_status consider(contest *all, char *vmcoreinfo) {
    kernel *candidate = NULL;
    bks_error error;
    all->note_count++;
    bks_status status = kernel_create(all->dump, vmcoreinfo, &all->options, &candidate, &error);
    if (status == BKS_ERROR_NO_MEMORY)
        return status;
    if (status != BKS_OK) {
        if (status != BKS_END &&
            (!all->refusal.status || all->refusal.status == BKS_ERROR_UNSUPPORTED))
            all->refusal = error;
        return BKS_OK;
    }
    all->usable_count++;
    if (all->best && merit(all->best) >= merit(candidate)) {
        kernel_destroy(candidate);
    } else {
        kernel_destroy(all->best);
        all->best = candidate;
    }
    return BKS_OK;
}

static bks_status consider_all(contest *all) {
    char *text;
    TRY(vmcoreinfo_from_header(all->dump, &text));
    if (text)
        TRY(consider(all, text));
    if (all->best || all->refusal.status)
        return BKS_OK;
    for (uint64_t address = 0; all->note_count < MAX_NOTES;) {
        TRY(vmcoreinfo_scan(all->dump, &address, &text));
        if (!text)
            break;
        TRY(consider(all, text));
    }
    return BKS_OK;
}

static bks_status explain(const contest *all, bks_error *error) {
    const char *hint = all->dump->file.is_cut ? " (the file ends early; was it cut short?)" : "";
    if (all->refusal.status) {
        describe_failure(error, all->refusal.status, "%s%s", all->refusal.message, hint);
        error->os_error = all->refusal.os_error;
        return error->status;
    }
    const char *raw_hint = all->options.low_ram_size
                               ? " (is --low-ram wrong, or was the file cut short?)"
                               : " (is the note stale, or was the file cut short?)";
    if (all->note_count)
        return FAIL(error, BKS_ERROR_NOT_IN_DUMP,
                    "the kernel that its VMCOREINFO describes is not in the dump%s",
                    all->dump->is_raw ? raw_hint : hint);
    return FAIL(error, BKS_ERROR_NOT_FOUND, "%s: it holds no VMCOREINFO note%s",
                all->dump->is_raw ? "not a core, minidump or kernel dump" : "no Linux kernel found",
                hint);
}

static bks_status import_options(const bks_kernel_options *given, bks_kernel_options *options,
                                 bks_error *error) {
    if (!given)
        return BKS_OK;
    if (given->size < FIRST_OPTIONS || given->size > LARGEST_OPTIONS)
        return FAIL(error, BKS_ERROR_ARGUMENT,
                    "set bks_kernel_options.size to sizeof(bks_kernel_options)");
    for (size_t i = sizeof *options; i < given->size; i++)
        if (((const uint8_t *)given)[i])
            return FAIL(error, BKS_ERROR_UNSUPPORTED,
                        "bks_kernel_options uses a field of a later release");
    memcpy(options, given, smaller(given->size, sizeof *options));
    for (size_t i = 0; i < options->search_count; i++)
        if (!options->search || !options->search[i])
            return FAIL(error, BKS_ERROR_ARGUMENT, "`search` is NULL, or holds NULL");
    if (options->low_ram_size % PAGE || options->low_ram_size > FOUR_GIB)
        return FAIL(error, BKS_ERROR_ARGUMENT, "low RAM must be whole pages, and at most 4 GiB");
    return BKS_OK;
}

static bks_status open_kernel(contest *all, const char *path, bks_target **target,
                              bks_error *error) {
    TRY(dump_open(all->dump, path, error));
    if (consider_all(all) != BKS_OK)
        return FAIL_NO_MEMORY(error);
    if (!all->best)
        return explain(all, error);
    if (all->usable_count > 1)
        kernel_warn(all->best, "the dump holds %u kernels; showing Linux %s at 0x%" PRIx64,
                    all->usable_count, all->best->release, all->best->at._stext);
    return kernel_make_target(all->best, target, error);
}

bks_status bks_target_open_kernel(const char *path, const bks_kernel_options *options,
                                  bks_target **target, bks_error *error) {
    bks_error problem = {0};
    contest all = {0};
    bks_status status = import_options(options, &all.options, &problem);
    if (status == BKS_OK) {
        all.dump = malloc(sizeof *all.dump);
        status = all.dump ? open_kernel(&all, path, target, &problem) : FAIL_NO_MEMORY(&problem);
    }
    if (status == BKS_OK)
        return BKS_OK;
    kernel_destroy(all.best);
    if (all.dump)
        dump_close(all.dump);
    free(all.dump);
    if (error) {
        describe_failure(error, status, "%s: %s", path, problem.message);
        error->os_error = problem.os_error;
    }
    return status;
}
